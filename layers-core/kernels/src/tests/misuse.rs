//! Sizes that do not fit must be refused before any float is touched.

use std::panic::catch_unwind;

use super::check;
use super::conv::SAME;
use super::program;
use crate::adam::Adam;
use crate::attention::{Attention, Heads, Sizes};
use crate::channel_norm::{ChannelNorm, Images};
use crate::conv::Conv;
use crate::gemm::{self, Addend, Matrix, Output, Packed, Right};
use crate::layer_norm::LayerNorm;
use crate::loss::{self, CrossEntropy};
use crate::pool::{Pool, Window};
use crate::recurrent::{Cell, Layer};
use crate::softmax::Softmax;
use crate::typed::Kind::{self, F16, F32, I64};
use crate::typed::{self, Along, Binary, Comparison, Fold, Map, Summand, Tap, Taps, Unary, View};
use crate::{Axis, Floats, FloatsMut, reduce};

const HUGE: usize = 1 << (usize::BITS - 4);
const IMAGE: usize = 16 * 32;
const WEIGHT: usize = 9 * 32 * 32;

fn floats(len: usize) -> &'static [f32] {
    static ZEROS: [f32; WEIGHT] = [0.0; WEIGHT];
    &ZEROS[..len]
}

/// Any size, from one float.
fn matrix(rows: usize, cols: usize) -> Matrix<'static> {
    Matrix::new(floats(1), Axis::new(rows, 0), Axis::new(cols, 0))
}

fn multiply(right: Right, addend: Addend) {
    gemm::multiply(&matrix(2, 3), right, addend, Output::row_major(&mut [0.0; 8], 2, 4));
}

fn convolve(made_for: Conv, [x, weight, bias]: [usize; 3]) {
    let filter = made_for.filter(floats(made_for.in_channels * made_for.out_channels * 9));
    SAME.forward(floats(x), Some(floats(weight)), &filter, Some(floats(bias)), crate::Finish::default());
}

fn heads(strides: [usize; 4]) -> Heads<'static> {
    Heads { data: reals(9), strides }
}

fn attention(change: fn(&mut Attention)) -> Attention<'static> {
    let sizes = Sizes { batch: 1, heads: 3, group: 1, queries: 3, keys: 3, key_width: 3, value_width: 3 };
    let [query, key, value] = [heads([0, 0, 3, 1]); 3];
    let mut attention =
        Attention { sizes, query, key, value, mask: None, causal: None, scale: 1.0, blind_weight: 0.0 };
    change(&mut attention);
    attention
}

fn reals(len: usize) -> Floats<'static> {
    floats(len).into()
}

fn layer_norm() -> LayerNorm<'static> {
    LayerNorm { eps: 1.0, centred: true, weight: reals(3) }
}

fn channel_norm(variances: usize, weights: usize) -> ChannelNorm {
    ChannelNorm::new(IMAGES, [vec![0.0; 3], vec![0.0; variances]], vec![0.0; weights], 1.0)
}

fn bytes(len: usize) -> &'static [u8] {
    &bytemuck::cast_slice(&[0_u64; 12])[..len]
}

/// Of six elements.
fn view(kind: Kind, strides: &'static [usize]) -> View<'static> {
    View { kind, bytes: bytes(6 * kind.size()), strides }
}

/// `[2, 3, 2]`.
fn along(kind: Kind) -> Along<'static> {
    Along { kind, bytes: bytes(12 * kind.size()), size: 3, inner: 2 }
}

/// One window of `count` over three pixels.
fn pool(count: usize) -> Pool {
    let windows = [1, 1, count].map(|count| vec![Window { start: 0, count, step: 1, divisor: 1 }]);
    Pool { channels: 1, input: [1, 1, 3], windows }
}

fn scatter(positions: &[i64], values: Along, add: bool) {
    typed::scatter(
        bytemuck::cast_slice_mut(&mut [0_f32; 12]),
        3,
        positions,
        values,
        add.then_some(Fold::Sum),
    );
}

const RNN: Layer = Layer { cell: Cell::Tanh, time: 1, batch: 1, features: 1, hidden: 1, directions: 1 };
const SOFTMAX: Softmax = Softmax { width: 3, log: false };
const IMAGES: Images = Images { samples: 2, channels: 3, pixels: 1, is_channels_last: true, groups: None };
const ADAM: Adam = Adam { rates: [0.1; 2], step_size: 1.0, deviation_scale: 1.0, eps: 1.0, shrink: 1.0 };

/// Part of the message, and the call that must give it.
const CASES: &[(&str, fn())] = &[
    ("too large", || _ = Axis::new(2, usize::MAX)),
    ("too large", || _ = Axis::new(17, HUGE)),
    ("too large", || _ = Axis::new(usize::MAX, 0)),
    ("too large", || _ = Axis::new(2, 1).shifted(1).shifted(usize::MAX)),
    ("outside its storage", || _ = Matrix::row_major(floats(5), 2, 3)),
    ("overlap", || _ = Output::new(&mut [0.0; 9], Axis::new(2, 2), 3)),
    ("outside its storage", || _ = Output::row_major(&mut [0.0; 5], 2, 3)),
    ("too large", || _ = Packed::new(&matrix(HUGE, 32))),
    ("does not make", || multiply(Right::Plain(&matrix(4, 4)), Addend::Zero)),
    ("does not make", || multiply(Right::Packed(Packed::new(&matrix(3, 3)).panels()), Addend::Zero)),
    ("bias", || multiply(Right::Plain(&matrix(3, 4)), Addend::Bias(floats(3)))),
    ("every pair", || _ = gemm::multiply_each(&[[matrix(2, 2); 2], [matrix(3, 3); 2]])),
    ("too large", || _ = gemm::multiply_each(&[[matrix(HUGE, 1), matrix(1, 16)]])),
    ("is zero", || _ = Conv { stride: [0; 3], ..SAME }.method()),
    ("do not divide", || _ = Conv { groups: 0, ..SAME }.method()),
    ("do not divide", || _ = Conv { groups: 3, ..SAME }.filter(floats(WEIGHT))),
    ("too large", || _ = Conv { batch: HUGE + 1, ..SAME }.weight_gradient(floats(IMAGE), floats(IMAGE))),
    ("too large", || _ = Conv { padding: [usize::MAX; 3], ..SAME }.method()),
    ("too large", || _ = Conv { stride: [usize::MAX, 1, 1], ..SAME }.method()),
    ("weight", || _ = SAME.filter(floats(WEIGHT - 1))),
    ("another convolution", || convolve(Conv { out_channels: 31, ..SAME }, [IMAGE, WEIGHT, 32])),
    ("another convolution", || {
        let (dilated, filter) = (Conv { dilation: [2; 3], ..SAME }, SAME.filter(floats(WEIGHT)));
        dilated.forward(floats(IMAGE), None, &filter, None, crate::Finish::default());
    }),
    ("input", || convolve(SAME, [IMAGE - 1, WEIGHT, 32])),
    ("weight", || convolve(SAME, [IMAGE, WEIGHT - 1, 32])),
    ("bias", || convolve(SAME, [IMAGE, WEIGHT, 31])),
    ("gradient", || _ = SAME.input_gradient(floats(IMAGE - 1), floats(WEIGHT))),
    ("weight", || _ = SAME.input_gradient(floats(IMAGE), floats(WEIGHT - 1))),
    ("input", || _ = SAME.weight_gradient(floats(IMAGE - 1), floats(IMAGE))),
    ("gradient", || _ = SAME.weight_gradient(floats(IMAGE), floats(IMAGE - 1))),
    ("is zero", || _ = attention(|it| it.sizes.keys = 0).forward()),
    ("too large", || _ = attention(|it| it.sizes.batch = HUGE).forward()),
    ("too large", || _ = attention(|it| it.key.strides[1] = 8 * HUGE).forward()),
    ("the query", || _ = attention(|it| it.sizes.queries = 4).forward()),
    ("the key", || _ = attention(|it| it.key.data = reals(8)).forward()),
    ("the value", || _ = attention(|it| it.sizes.value_width = 4).forward()),
    ("the mask", || _ = attention(|it| it.mask = Some(heads([0, 1, 3, 1]))).forward()),
    ("last stride", || _ = attention(|it| it.mask = Some(heads([0, 0, 1, 3]))).forward()),
    ("whole groups", || _ = attention(|it| it.sizes.group = 2).forward()),
    ("scale", || _ = attention(|it| it.scale = 0.0).forward()),
    ("gradient", || _ = attention(|_| ()).backward(heads([0, 1, 3, 1]))),
    ("rows of 3", || _ = SOFTMAX.forward(reals(7))),
    ("rows of 0", || _ = Softmax { width: 0, ..SOFTMAX }.forward(reals(7))),
    ("gradient", || SOFTMAX.backward(reals(6), false, FloatsMut::new(F32, &mut [0; 36]))),
    ("has a label", || _ = CrossEntropy::new(reals(6), 3, &[0])),
    ("no class", || _ = CrossEntropy::new(reals(3), 3, &[3])),
    ("has a weight", || _ = CrossEntropy::new(reals(3), 3, &[2]).backward(reals(3), &[])),
    ("rows of 3", || _ = layer_norm().forward(reals(7), None)),
    ("bias", || _ = layer_norm().forward(reals(6), Some(reals(2)))),
    ("weight", || _ = layer_norm().forward(Floats::new(F16, bytes(12)), None)),
    ("gradient", || _ = layer_norm().backward(reals(6), FloatsMut::new(F32, &mut [0; 12]))),
    ("images", || _ = IMAGES.statistics(reals(7))),
    ("one element", || _ = Images { samples: 0, ..IMAGES }.statistics(reals(0))),
    ("groups divide", || _ = Images { groups: Some(2), ..IMAGES }.statistics(reals(6))),
    ("variance", || _ = channel_norm(2, 3)),
    ("weight", || _ = channel_norm(3, 2)),
    ("images", || _ = channel_norm(3, 3).forward(reals(7), &[0.0; 3])),
    ("bias", || _ = channel_norm(3, 3).forward(reals(6), &[0.0; 2])),
    ("gradient", || _ = channel_norm(3, 3).backward(reals(6), true, FloatsMut::new(F32, &mut [0; 12]))),
    ("rows of 3", || _ = reduce::column_sums(floats(7), 3)),
    ("second operand", || _ = loss::squared_distance(reals(3), reals(2))),
    ("outside the input", || _ = pool(4).linear(reals(3), None)),
    ("rows of 3", || _ = pool(3).linear(reals(4), None)),
    ("winners", || _ = pool(3).linear(reals(6), pool(3).max(reals(3), true).1.as_ref())),
    ("a stride for each", || _ = typed::dense(&[2, 3], view(F32, &[1]))),
    ("outside its storage", || _ = typed::dense(&[2, 3], view(F32, &[4, 1]))),
    ("outside its storage", || _ = typed::dense(&[17], view(I64, &[HUGE]))),
    ("outside its storage", || _ = program::convert(&[7], view(F16, &[1]), F32)),
    ("can be counted", || _ = program::convert(&[HUGE, 16], view(F16, &[0, 0]), F32)),
    ("can be counted", || _ = typed::dense(&[HUGE, 16], view(F32, &[0, 0]))),
    ("can be counted", || _ = typed::dense(&[HUGE, 2], view(I64, &[0, 0]))),
    ("for floats", || _ = program::unary(Unary::Exp, &[6], view(I64, &[1]))),
    ("one type", || _ = program::binary(Binary::Add, &[6], [view(F32, &[1]), view(I64, &[1])])),
    ("one type", || _ = program::compare(Comparison::Less, &[6], [view(F32, &[1]), view(F16, &[1])])),
    ("Bool", || _ = program::choose(&[6], view(F32, &[1]), [view(F32, &[1]); 2])),
    ("a gradient and moments", || ADAM.update(F32, bytes(4), [&mut [0; 8], &mut [0; 8], &mut [0; 8]])),
    ("a gradient and moments", || ADAM.update(F32, bytes(8), [&mut [0; 8], &mut [0; 4], &mut [0; 8]])),
    ("a gradient and moments", || ADAM.update(F32, bytes(8), [&mut [0; 8], &mut [0; 8], &mut [0; 4]])),
    ("fill the axis", || _ = typed::join(&[5], 0, &[(6, view(F32, &[1]))])),
    ("of one type", || _ = typed::join(&[12], 0, &[(6, view(F32, &[1])), (6, view(F16, &[1]))])),
    ("has its elements", || _ = typed::remap(F32, bytes(8), &[3], &[Map::Same], bytes(4))),
    ("out of range", || _ = typed::remap(F32, bytes(16), &[2, 2], &[Map::Table(&[2]); 2], bytes(4))),
    ("out of bounds", || _ = typed::remap(F32, bytes(8), &[2], &[Map::Table(&[-1])], bytes(4))),
    ("has a place", || _ = Taps::new(vec![Tap { to: 2, from: 0, weight: 1.0 }], 2)),
    ("out of range", || {
        _ = typed::resample(along(F32), &Taps::new(vec![Tap { to: 0, from: 3, weight: 1.0 }], 1), F32)
    }),
    ("for floats", || _ = typed::resample(along(I64), &Taps::new(Vec::new(), 1), I64)),
    ("a value for each", || scatter(&[0; 4], along(F32), false)),
    ("out of bounds", || scatter(&[3; 12], along(F32), false)),
    ("as many slabs", || scatter(&[0; 12], along(F16), false)),
    ("has a centre", || _ = typed::sum_about(Summand::Exp, along(F16), bytes(8))),
    ("so many elements", || _ = typed::arg_top_k(Along { inner: 1, ..along(F32) }, 4, true)),
    ("has weights", || _ = RNN.forward(floats(1), floats(1), &[], false)),
    ("input", || _ = RNN.backward([floats(2); 3], &[[matrix(1, 1); 2]], Vec::new(), floats(2), true)),
    ("another layer's", || {
        _ = RNN.backward([1, 1, 2].map(floats), &[[matrix(1, 1); 2]], Vec::new(), floats(2), true)
    }),
    ("each lane", || _ = typed::gather(along(F32), &[0; 5])),
    ("out of bounds", || _ = typed::gather(along(F32), &[3, 0, 0, 0])),
    ("whole slabs", || _ = typed::fold(Fold::Sum, Along { size: 0, ..along(F32) })),
    ("whole slabs", || _ = typed::arg_extreme(Along { inner: 3, ..along(I64) }, true)),
    ("whole slabs", || _ = typed::cumulative_sum(Along { size: HUGE, ..along(I64) })),
    ("outside its storage", || _ = typed::product(&[], [2, 3, 3], view(I64, &[3, 1]), view(I64, &[3, 1]))),
    ("of one type", || _ = typed::product(&[], [2, 2, 2], view(I64, &[2, 1]), view(F32, &[2, 1]))),
    ("no product", || _ = typed::product(&[], [2, 2, 2], view(F32, &[2, 1]), view(F32, &[2, 1]))),
    ("can be counted", || _ = typed::product(&[HUGE], [16, 1, 1], view(I64, &[0; 3]), view(I64, &[0; 3]))),
];

#[test]
#[cfg_attr(target_family = "wasm", ignore = "a panic cannot be caught")]
fn sizes_that_do_not_fit_panic_with_a_reason() {
    check(1, |_| {
        for (index, &(expected, call)) in CASES.iter().enumerate() {
            let Err(panic) = catch_unwind(call) else { panic!("case {index} did not panic") };
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            assert!(message.is_some_and(|it| it.contains(expected)), "case {index} gave {message:?}");
        }
    });
}
