//! Sums of a million like terms, whose rounding errors all lean one way, against double precision.
//!
//! These are not unit tests, since those shrink the block sizes that decide the error.

use layers_kernels::attention::{Attention, Heads, Sizes};
use layers_kernels::channel_norm::{ChannelNorm, Images};
use layers_kernels::conv::{Conv, Method};
use layers_kernels::gemm::{self, Matrix};
use layers_kernels::layer_norm::LayerNorm;
use layers_kernels::softmax::Softmax;
use layers_kernels::typed::{self, Along, Fold, Kind, Tap, Taps};
use layers_kernels::{Axis, Finish, loss, reduce};

const LEN: usize = 1_000_000;
const TENTH: f64 = 0.1_f32 as f64;
const TOTAL: f64 = LEN as f64 * TENTH;

#[track_caller]
fn assert_all(found: &[f32], expected: f64) {
    assert!(!found.is_empty());
    for &found in found {
        assert!((f64::from(found) / expected - 1.0).abs() <= 2e-6, "{found} is not {expected}");
    }
}

#[test]
fn reductions() {
    let tenths = vec![0.1; 2 * LEN];
    assert_all(&reduce::column_sums(&tenths, 2), TOTAL);
    for inner in [1, 2] {
        let x = Along { kind: Kind::F32, bytes: bytemuck::cast_slice(&tenths), size: LEN, inner };
        assert_all(&typed::fold(Fold::Sum, x), TOTAL);
        let taps = Taps::new((0..LEN).map(|from| Tap { to: 0, from, weight: 1.0 }).collect(), 1);
        assert_all(&typed::resample(x, &taps, Kind::F32), TOTAL);
    }
    let distance = loss::squared_distance(tenths[..].into(), vec![0.0; 2 * LEN][..].into());
    assert_all(&[distance as f32], 2.0 * TOTAL * TENTH);
}

#[test]
fn softmax_and_its_gradients() {
    let mut x = vec![-1.0; LEN];
    x[0] = 0.0;
    let y = Softmax { width: LEN, log: false }.forward(x[..].into());
    assert_all(&y[..1], 1.0 / (1.0 + (LEN - 1) as f64 * (-1.0_f64).exp()));
    for (log, y) in [(false, 1.0), (true, 0.0)] {
        let mut grad = vec![0.1; LEN];
        Softmax { width: LEN, log }.backward(vec![y; LEN][..].into(), false, (&mut grad[..]).into());
        assert_all(&grad, TENTH - TOTAL);
    }
}

#[test]
fn normalisations() {
    // The mean is zero and the deviation a tenth, so each unit is plus or minus one.
    let (x, ones) = ([0.1, -0.1].repeat(LEN / 2), vec![1.0; LEN]);
    let norm = LayerNorm { eps: 0.0, centred: true, weight: ones[..].into() };
    assert_all(&norm.forward(x[..].into(), None)[..1], 1.0);
    let mut grad = [0.1, 0.0].repeat(LEN / 2);
    grad[0] = 0.0;
    norm.backward(x[..].into(), (&mut grad[..]).into());
    assert_all(&grad[..1], -((LEN - 2) as f64) / LEN as f64);

    let by_rows = LayerNorm { centred: false, weight: ones[..1].into(), ..norm };
    let mut sums = by_rows.backward(ones[..].into(), (&mut vec![0.1; LEN][..]).into());
    for is_channels_last in [false, true] {
        let images = Images { samples: 1, channels: 1, pixels: LEN, is_channels_last, groups: None };
        let norm = ChannelNorm::new(images, [vec![0.0], vec![1.0]], vec![1.0], 0.0);
        sums.extend(norm.backward(ones[..].into(), false, (&mut vec![0.1; LEN][..]).into()));
    }
    assert_all(&Vec::from_iter(sums.into_iter().map(|it| it as f32)), TOTAL);
}

#[test]
fn deep_products() {
    let (few, many) = (Axis::new(3, 0), Axis::new(LEN, 0));
    assert_all(
        &gemm::multiply_each(&[[Matrix::new(&[0.1], few, many), Matrix::new(&[1.0], many, few)]]),
        TOTAL,
    );
}

fn unpadded(groups: usize, output: [usize; 3], kernel: [usize; 3]) -> Conv {
    let input = [0, 1, 2].map(|dim| output[dim] + kernel[dim] - 1);
    let (stride, dilation, padding) = ([1; 3], [1; 3], [0; 3]);
    Conv {
        batch: 1,
        in_channels: 16,
        out_channels: 16,
        groups,
        input,
        output,
        kernel,
        stride,
        dilation,
        padding,
    }
}

#[test]
fn weight_gradients_of_convolutions() {
    for (groups, method) in [(1, Method::Winograd), (8, Method::Product), (16, Method::Depthwise)] {
        let conv = unpadded(groups, [1, 1000, 1000], [1, 3, 3]);
        assert_eq!(conv.method(), method);
        assert_all(&conv.weight_gradient(&vec![1.0; 1002 * 1002 * 16], &vec![0.1; LEN * 16]), TOTAL);
    }
}

#[test]
fn a_long_depthwise_filter() {
    let (conv, weight) = (unpadded(16, [1; 3], [1, 1, 4096]), vec![0.1; 4096 * 16]);
    let y = conv.forward(&vec![1.0; 4096 * 16], None, &conv.filter(&weight), None, Finish::default());
    assert_all(&y, 4096.0 * TENTH);
}

#[test]
fn attention_with_many_keys_or_queries() {
    let all = |data: &'static [f32]| Heads { data: data.into(), strides: [0; 4] };
    let attention = |queries, keys, value| Attention {
        sizes: Sizes { batch: 1, heads: 1, group: 1, queries, keys, key_width: 1, value_width: 1 },
        query: all(&[1.0]),
        key: all(&[0.0]),
        value,
        mask: None,
        causal: None,
        scale: 1.0,
        blind_weight: 0.0,
    };
    assert_all(&attention(1, LEN, all(&[0.1])).forward(), TENTH);
    // Each query gives half its weight to each of two keys.
    let values = Heads { data: [1.0, -1.0][..].into(), strides: [0, 0, 1, 0] };
    let [_, dk, dv] = attention(LEN, 2, values).backward(all(&[0.1]));
    assert_all(&[dk[0], -dk[1], dv[0], dv[1]], TOTAL / 2.0);
}
