//! `f32` on the CPU, or on the GPU that `DEVICE` names, in many layouts, against the library's own `f64` on the CPU.
//!
//! The two share each operation's definition and derivative, so this finds faults of the tuned kernels and of
//! strides, but not a wrong formula. That is for `pytorch`, and for the naive references in `layers-kernels`.

mod drawn;
mod long;

use layers_core::prelude::*;

use crate::common::device;
use crate::pytorch::compare::{largest, scale, values};

/// A model, with its inputs as parameters so that they get gradients too.
#[derive(Cell)]
struct Case {
    inputs: Vec<Param>,
    net: Sequential,
}

type Function<'a> = &'a dyn Fn(&Sequential, &[Tensor]) -> Result<Tensor>;
type Arrangement = fn(&Tensor) -> Result<Tensor>;

/// The same values, lying in memory in different ways.
const ARRANGEMENTS: [Arrangement; 5] = [
    |x| Ok(x.clone()),
    |x| copy_swapped(x, 0),
    |x| copy_swapped(x, x.ndims().min(2) as isize - 1),
    |x| Tensor::cat(&[x.flip(-1)?], -1)?.flip(-1),
    |x| Tensor::cat(&[x, x], -1)?.narrow(-1, x.dim(-1)?, x.dim(-1)?),
];

fn copy_swapped(x: &Tensor, axis: isize) -> Result<Tensor> {
    let swapped = x.transpose(axis, -1)?;
    swapped.flatten(0, -1)?.reshape(swapped.shape())?.transpose(axis, -1)
}

/// The output and all gradients. The output's gradient is arranged like the inputs.
fn evaluate(case: &Case, function: Function, arrange: [Arrangement; 2]) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let (_, gradients) = case.value_and_grad(|case| {
        let inputs = case.inputs.iter().enumerate().map(|(at, input)| arrange[at % 2](&input.tensor()?));
        let y = function(&case.net, &inputs.collect::<Result<Vec<_>>>()?)?.unsqueeze(0)?;
        results.push(y.detach());
        seed(1);
        let weights = Tensor::randn(y.shape())?.to_dtype(y.dtype())?.to_device(y.device())?;
        (arrange[1](&y)? * weights)?.flatten(0, -1)?.sum(0)
    })?;
    results.extend(gradients.iter().map(|(_, gradient)| gradient.clone()));
    Ok(results)
}

#[track_caller]
fn assert_close(found: &[Tensor], expected: &[Tensor]) -> Result<()> {
    assert_eq!(found.len(), expected.len());
    let beside = largest(expected)?;
    for (result, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.shape(), expected.shape());
        let allowed = if found.dtype() == DType::F64 { 1e-12 } else { 2e-5 } * scale(expected, beside)?;
        for (at, (found, expected)) in values(found)?.into_iter().zip(values(expected)?).enumerate() {
            assert!(
                (found - expected).abs() <= allowed,
                "element {at} of result {result} is {found}, not {expected}"
            );
        }
    }
    Ok(())
}

#[test]
#[should_panic = "element 0 of result 1 is 0"]
fn zeros_do_not_pass_for_small_values() {
    let [one, small, zero] = [1_f32, 1e-9, 0.0].map(Tensor::scalar);
    assert_close(&[one.clone(), zero], &[one, small]).unwrap();
}

fn check(net: Sequential, sizes: &[&[usize]], function: Function) -> Result<()> {
    check_arranged(net, sizes, function, &[(0, 0), (1, 1), (2, 0), (0, 2), (3, 4), (4, 3)])
}

/// Each of `pairs` is two positions in [`ARRANGEMENTS`].
fn check_arranged(
    net: Sequential,
    sizes: &[&[usize]],
    function: Function,
    pairs: &[(usize, usize)],
) -> Result<()> {
    println!("{net:?} on {sizes:?}");
    seed(0);
    let inputs = sizes.iter().map(|&sizes| Param::from_tensor(&Tensor::randn(sizes)?));
    let mut single = Case { inputs: inputs.collect::<Result<_>>()?, net };
    single.net.named_parameters().values().for_each(|weight| weight.fill(Init::normal(0.0, 0.3)));
    let mut double = single.duplicate();
    double.set_dtype(DType::F64)?;
    let expected = evaluate(&double, function, [ARRANGEMENTS[0]; 2])?;
    single.set_device(device())?;
    for &(first, second) in pairs {
        for case in [&single, &double].into_iter().take(if device() == Device::Cpu { 2 } else { 1 }) {
            let found = evaluate(case, function, [ARRANGEMENTS[first], ARRANGEMENTS[second]])?;
            assert_close(&found, &expected)?;
        }
    }
    Ok(())
}

fn check_layers(net: Sequential, sizes: &[usize]) -> Result<()> {
    check(net, &[sizes], &|net, x| net.call(&x[0]))
}

fn check_function(sizes: &[&[usize]], function: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    check(Sequential::new(), sizes, &|_, x| function(x))
}

#[test]
fn arithmetic_broadcasts() -> Result<()> {
    let whole: &[usize] = &[3, 5, 7];
    for other in [whole, &[7], &[5, 1], &[3, 1, 7], &[1], &[2, 1, 1, 1]] {
        for sizes in [[whole, other], [other, whole]] {
            check_function(&sizes, |x| (&x[0] + &x[1])? * (&x[0] - &x[1])?)?;
            check_function(&sizes, |x| (&x[0] * &x[1])? + (&x[0] / ((&x[1] * &x[1])? + 1.0)?)?)?;
        }
    }
    check_function(&[whole], |x| (((&x[0] - 2.0)? * 3.0)? / 7.0)? + 1.0)
}

#[test]
fn activations_and_softmax() -> Result<()> {
    check_layers(sequential![Gelu, Tanh], &[3, 5, 7])?;
    check_function(&[&[3, 5, 7]], |x| (x[0].gelu_tanh()? * 9)?.apply(&Relu6)? + x[0].leaky_relu(0.2)?)?;
    check_function(&[&[3, 5, 7]], |x| x[0].relu()? + (x[0].sigmoid()? * x[0].silu()?)?)?;
    (0..3).try_for_each(|axis| {
        check_function(&[&[3, 5, 19]], |x| x[0].softmax(axis)? + x[0].log_softmax(axis)?)
    })
}

#[test]
fn reshapes_slices_and_sums() -> Result<()> {
    let sizes: &[&[usize]] = &[&[4, 1, 6, 5]];
    for to in [&[24, 5][..], &[4, 30], &[2, 2, 3, 2, 5, 1], &[3, 8, 5], &[120]] {
        check_function(sizes, |x| x[0].reshape(to))?;
    }
    check_function(sizes, |x| x[0].expand([4, 3, 6, 5])?.reshape([4, 3, 30])?.tanh())?;
    for axis in [0, 2, 3] {
        check_function(sizes, |x| x[0].narrow(axis, 1, 2)? * x[0].narrow(axis, 2, 1)?)?;
    }
    for axis in 0..4 {
        check_function(sizes, |x| {
            Tensor::cat(&[x[0].narrow(axis, 0, 1)?, x[0].tanh()?, x[0].clone()], axis)
        })?;
    }
    for axes in [&[0][..], &[1], &[3], &[2, 3], &[0, 1, 2], &[0, 3], &[0, 1, 2, 3]] {
        check_function(sizes, |x| x[0].sum(axes)? * x[0].mean(axes)?)?;
    }
    for axis in 0..4 {
        check_function(&[&[4, 2, 6, 5]], |x| {
            let best = x[0].gather(axis, &x[0].argmax(axis)?.unsqueeze(axis)?)?;
            (&x[0] * x[0].sum_keepdim(axis)?)? + (best * x[0].softmax(axis)?)?
        })?;
    }
    check_function(&[&[1, 6, 3, 1]], |x| x[0].sum(0))?;
    check_function(&[&[2, 70, 3]], |x| x[0].mean(1))
}

#[test]
fn products() -> Result<()> {
    let pairs: [[&[usize]; 2]; 6] = [
        [&[7, 5], &[5, 19]],
        [&[2, 7, 5], &[5, 3]],
        [&[7, 5], &[1, 1, 5, 3]],
        [&[7, 5], &[2, 5, 3]],
        [&[2, 1, 7, 5], &[3, 5, 9]],
        [&[2, 3, 1, 5], &[2, 3, 5, 1]],
    ];
    pairs.iter().try_for_each(|sizes| check_function(sizes, |x| x[0].matmul(&x[1])))?;
    check_layers(sequential![Linear::new(5, 19), Linear::new(19, 1).bias(false)], &[2, 7, 5])
}

#[test]
fn convolutions_and_pooling() -> Result<()> {
    let sizes = [2, 4, 7, 9];
    check_layers(sequential![Conv2d::new(4, 5, 3).padding(1), BatchNorm2d::new(5), Tanh, Flatten], &sizes)?;
    check_layers(
        sequential![Conv2d::new(4, 6, [2, 3]).stride([3, 2]).dilation([1, 2]).padding(2).groups(2)],
        &sizes,
    )?;
    check_layers(sequential![Conv2d::new(17, 17, 3).stride(2).groups(17).bias(false)], &[1, 17, 5, 6])?;
    check_layers(sequential![MaxPool2d::new(3).stride(2).padding(1)], &sizes)?;
    check_layers(
        sequential![MaxPool2d::new(2).ceil_mode(true), MaxPool2d::new(2).stride(1).dilation(2).padding(1)],
        &sizes,
    )?;
    for padded in [true, false] {
        let pool = AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true).count_include_pad(padded);
        check_layers(sequential![pool], &[2, 4, 6, 9])?;
    }
    let spread =
        ConvTranspose2d::new(4, 6, [3, 2]).stride([2, 3]).padding([1, 0]).output_padding([1, 2]).groups(2);
    check_layers(sequential![spread], &[2, 4, 3, 4])?;
    check_layers(
        sequential![ConvTranspose1d::new(3, 2, 3).dilation(2).output_padding(1).bias(false)],
        &[2, 3, 7],
    )?;
    check_layers(sequential![Conv1d::new(3, 4, 4).padding("same"), MaxPool1d::new(2)], &[2, 3, 11])?;
    check_layers(sequential![Conv1d::new(4, 8, 3).stride(3).padding(1).groups(2)], &[2, 4, 6])?;
    check_layers(sequential![Conv3d::new(2, 3, 2).stride([1, 2, 1]).padding(1)], &[1, 2, 3, 4, 5])?;
    let mut frozen = sequential![BatchNorm1d::new(4)];
    frozen.eval();
    check_layers(frozen, &[3, 4, 5])
}

#[test]
fn attention_and_layer_norm() -> Result<()> {
    let sizes: &[&[usize]] = &[&[2, 3, 5, 4], &[2, 3, 9, 4], &[2, 3, 9, 7]];
    let padding = Tensor::arange(9)?.lt(Tensor::from_vec(vec![6_i64, 0], [2, 1, 1, 1])?)?;
    let rows = Tensor::arange(5)?.unsqueeze(1)?.ne(2)?;
    for (is_causal, mask) in [(false, None), (true, None), (false, Some(padding)), (false, Some(rows))] {
        check_function(sizes, |x| {
            let mask = mask.to_device(x[0].device())?;
            let options = AttentionOptions::new().is_causal(is_causal).attn_mask(mask.as_ref());
            x[0].scaled_dot_product_attention(&x[1], &x[2], options)
        })?;
    }
    check_layers(sequential![LayerNorm::new(19), RmsNorm::new(19)], &[2, 3, 19])?;
    check_layers(sequential![TransformerEncoderLayer::new(6, 2).dim_feedforward(9).dropout(0.0)], &[2, 5, 6])
}

#[test]
fn losses() -> Result<()> {
    let labels = Tensor::from_vec(vec![0_i64, 10, 3, 3, 7], [5])?;
    check_function(&[&[5, 11]], |x| cross_entropy(&x[0], &labels.to_device(x[0].device())?))?;
    check_function(&[&[3, 5, 7], &[3, 5, 7]], |x| mse_loss(&x[0], &x[1]))
}

/// Sizes at which an optimised build divides its work into blocks and among threads.
#[test]
fn large_operations() -> Result<()> {
    check_layers(sequential![Linear::new(811, 403), Gelu, Linear::new(403, 9)], &[131, 811])?;
    check_layers(sequential![Linear::new(37, 21)], &[3301, 37])?;
    let encoder = TransformerEncoderLayer::new(24, 3).dim_feedforward(50).dropout(0.0).activation(Gelu);
    check_layers(sequential![encoder.is_causal(true)], &[2, 413, 24])?;
    let conv = |inputs, outputs| Conv2d::new(inputs, outputs, 3).padding(1);
    check_layers(sequential![conv(3, 19), Tanh, conv(19, 37), conv(37, 37).groups(37)], &[5, 3, 33, 29])?;
    check_layers(
        sequential![conv(130, 141), BatchNorm2d::new(141), conv(141, 50).stride(2)],
        &[3, 130, 13, 14],
    )
}

fn small_net() -> Sequential {
    sequential![Conv2d::new(2, 3, 3), Flatten, Linear::new(12, 4)]
}

/// Checks the model against a copy that has never been run, and runs it often enough to pack its weights.
fn assert_fresh(net: &Sequential, x: &Tensor) -> Result<()> {
    let fresh = small_net();
    for (copy, weight) in fresh.named_parameters().values().zip(net.state_dict()?.values()) {
        copy.set(&Tensor::from_vec(weight.to_vec::<f32>()?, weight.shape())?)?;
    }
    let expected = fresh.call(x)?.to_vec::<f32>()?;
    for _ in 0..3 {
        assert_eq!(net.call(x)?.to_vec::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn packed_weights_never_go_stale() -> Result<()> {
    let (mut net, x) = (small_net(), Tensor::randn([3, 2, 4, 4])?);
    assert_fresh(&net, &x)?;
    let mut optimizer = AdamW::new(0.1);
    for _ in 0..2 {
        let (_, gradients) = net.value_and_grad(|net| net.call(&x)?.sum([0, 1]))?;
        optimizer.step(&mut net, &gradients)?;
        assert_fresh(&net, &x)?;
    }
    for weight in net.share().named_parameters().values() {
        weight.set(&Tensor::randn(weight.shape())?)?;
        assert_fresh(&net, &x)?;
        weight.fill(Init::ones());
        assert_fresh(&net, &x)?;
    }
    Ok(())
}

#[test]
fn a_step_in_place_leaves_copies_alone() -> Result<()> {
    let (mut net, x, mut optimizer) = (small_net(), Tensor::randn([3, 2, 4, 4])?, AdamW::new(0.1));
    for _ in 0..2 {
        let before = net.call(&x)?.to_vec::<f32>()?;
        let copy = net.duplicate();
        let (_, gradients) = net.value_and_grad(|net| net.call(&x)?.sum([0, 1]))?;
        optimizer.step(&mut net, &gradients)?;
        assert_ne!(net.call(&x)?.to_vec::<f32>()?, before);
        assert_eq!(copy.call(&x)?.to_vec::<f32>()?, before);
    }
    Ok(())
}

#[test]
fn threads_can_share_a_model() -> Result<()> {
    let (net, x) = (small_net(), Tensor::randn([3, 2, 4, 4])?);
    let run = || net.call(&x)?.to_vec::<f32>();
    let results = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(run)).map(|it| it.join().unwrap()));
    for result in results {
        assert_eq!(result?, run()?);
    }
    Ok(())
}

#[test]
fn random_values_do_not_depend_on_how_they_are_divided() -> Result<()> {
    let [few, many] = [30_000, 100_000].map(|count| {
        seed(3);
        Tensor::rand([count])?.narrow(0, 0, 30_000)?.to_vec::<f32>()
    });
    assert_eq!(few?, many?);
    Ok(())
}

#[test]
fn a_bad_number_of_threads_is_refused() {
    let before = layers_core::num_threads();
    let error = layers_core::set_num_threads(0).unwrap_err();
    assert!(error.to_string().contains("expects 1 to 1024 threads, but got 0"), "{error}");
    assert_eq!(layers_core::num_threads(), before);
}
