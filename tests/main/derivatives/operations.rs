//! The second derivative of every operation and loss.

use layers_core::prelude::*;

use super::Function;
use super::case::{Case, cell, check, function, unary};

const PAIR: &[&[usize]] = &[&[2, 3, 4], &[3, 1]];
const TWINS: &[&[usize]] = &[&[3, 4], &[3, 4]];

fn positive(x: &Tensor) -> Result<Tensor> {
    x.square()? + 0.5
}

fn indices(values: &[i64], shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(values.to_vec(), shape)
}

#[test]
fn of_each_element() {
    check(&[
        unary(Tensor::abs),
        unary(Tensor::exp),
        unary(Tensor::sin),
        unary(Tensor::cos),
        unary(Tensor::erf),
        unary(Tensor::tanh),
        unary(Tensor::sigmoid),
        unary(Tensor::relu),
        unary(Tensor::gelu),
        unary(Tensor::gelu_tanh),
        unary(Tensor::silu),
        unary(Tensor::softplus),
        unary(Tensor::log_sigmoid),
        unary(Tensor::square),
        unary(|x| -x),
        unary(|x| x.leaky_relu(0.2)),
        unary(|x| x.elu(0.7)),
        unary(|x| positive(x)?.log()),
        unary(|x| positive(x)?.log1p()),
        unary(|x| positive(x)?.sqrt()),
        unary(|x| positive(x)?.rsqrt()),
        unary(|x| positive(x)?.reciprocal()),
        unary(|x| x * (x.floor()? + x.ceil()?)?),
        unary(|x| x * (x.round()? + x.sign()?)?),
        unary(|x| (x.pow(0)? + x.pow(1)?)? + (x.pow(2)? - x.pow(3)?)?),
        unary(|x| positive(x)?.pow(-1.5)? + positive(x)?.pow(0.5)?),
        unary(|x| (1.5 - x)? * (2.0 / positive(x)?)?),
        unary(|x| x.to_dtype(DType::F64)?.sin()?.to_dtype(x.dtype())),
        unary(|x| x.clamp(-0.5, 0.5)? + (x.clamp_min(0.2)? * x.clamp_max(1)?)?),
        unary(|x| x.tril(0)? + x.triu(1)?.square()?),
        unary(|x| x.masked_fill(&x.gt(1)?, 2)),
        function(PAIR, |x| &x[0] + &x[1]),
        function(PAIR, |x| &x[0] - &x[1]),
        function(PAIR, |x| &x[0] * &x[1]),
        function(PAIR, |x| &x[0] / positive(&x[1])?),
        function(PAIR, |x| positive(&x[0])?.pow(&x[1])),
        function(PAIR, |x| x[0].maximum(&x[1])),
        function(PAIR, |x| x[0].minimum(&x[1])),
        function(PAIR, |x| x[0].clamp(&x[1], positive(&x[1])?)),
        function(PAIR, |x| x[0].gt(0)?.where_cond(&x[0], &x[1])),
    ]);
}

#[test]
fn of_reductions_and_products() {
    check(&[
        unary(|x| x.sum(1)? * x.sum(..)?),
        unary(|x| x.mean([0, 2])? * x.mean_keepdim(..)?),
        unary(|x| x.max(1)? * x.max(..)?),
        unary(|x| x.min_keepdim([0, 2])),
        unary(|x| x.var(-1, 1)),
        unary(|x| x.std_keepdim([0, 1], 0)),
        unary(|x| x.norm([1])),
        unary(|x| x.normalize(1)),
        unary(|x| x.logsumexp([0, 2])),
        unary(|x| x.cumsum(1)? + x.cumsum(-1)?),
        unary(|x| x.softmax(1)? + x.softmax(-1)?),
        unary(|x| x.log_softmax(0)? + x.log_softmax(-1)?),
        unary(|x| x.masked_fill(&x.ones_like()?.triu(1)?.gt(0)?, f64::NEG_INFINITY)?.softmax(-1)),
        function(&[&[3, 4], &[4, 2]], |x| x[0].matmul(&x[1])),
        function(&[&[2, 1, 3, 4], &[3, 4, 2]], |x| x[0].matmul(&x[1])),
        function(&[&[2, 3, 4], &[4]], |x| x[0].matmul(&x[1])),
        function(&[&[4], &[2, 4, 3]], |x| x[0].matmul(&x[1])),
        function(&[&[4], &[4]], |x| x[0].matmul(&x[1])),
        function(&[&[3, 4]], |x| x[0].t()?.matmul(&x[0])),
        function(&[&[2, 3, 4], &[5, 4], &[5]], |x| x[0].linear(&x[1], Some(&x[2]))),
        function(&[&[3, 4], &[4], &[4]], |x| x[0].layer_norm([4], Some(&x[1]), Some(&x[2]), 1e-5)),
        function(&[&[3, 4], &[4]], |x| x[0].rms_norm([4], Some(&x[1]), 1e-5)),
        function(&[&[1, 2, 5], &[3, 2, 2]], |x| x[0].conv1d(&x[1], None, ConvOptions::new())),
    ]);
}

#[test]
fn of_layouts_and_indexing() {
    check(&[
        unary(|x| x.reshape([4, -1])?.t()?.contiguous()),
        unary(|x| x.permute([2, 0, 1])?.flatten(0, 1)?.unflatten(0, [2, 4])),
        unary(|x| x.transpose(0, 2)?.unsqueeze(1)?.expand([4, 2, 3, 2])),
        unary(|x| x.narrow(1, 1, 1)?.squeeze(1)? * x.select(1, -1)?),
        unary(|x| x.slice(2, 1..)? * x.slice(2, ..3)?),
        unary(|x| x.slice_by(2, 1.., 2)),
        unary(|x| x * x.flip([0, 2])?),
        unary(|x| x * x.roll(1, 1)?),
        unary(|x| x.repeat([2, 1, 2])),
        unary(|x| x.repeat_interleave(2, 1)),
        unary(|x| Tensor::cat(&x.split(3, 2)?, 2)),
        unary(|x| Tensor::cat(&x.split_with_sizes([1, 0, 2], 1)?, 1)),
        unary(|x| Tensor::stack(&x.unbind(1)?[1..], 0)),
        unary(|x| Tensor::stack(&x.chunk(2, 2)?, 1)),
        unary(|x| x.chunk_array(2).and_then(|[a, b]| a * b)),
        unary(|x| x.pad([1, 2, -1, 1], 0.5)),
        unary(|x| x.pad_with_mode([2, -1], "reflect")),
        unary(|x| x.interpolate([7], "linear", false)),
        unary(|x| Ok(x.sort(1, true)?.0)),
        unary(|x| Ok(x.topk(2, -1)?.0)),
        unary(|x| x.index_select(1, &indices(&[2, 0, 2, 2], [4])?)),
        unary(|x| x.gather(2, &indices(&[3, 3, 0, 1], [2, 1, 2])?)),
        function(&[&[2, 3], &[2, 2]], |x| Tensor::cat(x, 1)),
        function(&[&[2, 3], &[2, 2]], |x| x[0].scatter(1, &indices(&[2, 0, 1, 2], [2, 2])?, &x[1])),
        function(&[&[2, 3], &[2, 2]], |x| x[0].scatter_add(1, &indices(&[2, 2, 1, 0], [2, 2])?, &x[1])),
    ]);
}

#[track_caller]
fn of_labels(loss: impl Forward<(Tensor, Tensor)>) -> Case {
    cell(loss, &[&[4, 4]], |loss, x| loss.call(&(x[0].clone(), indices(&[3, -100, 0, 1], [4])?)))
}

/// The input and the target are both between 0 and 1.
#[track_caller]
fn of_shares(loss: impl Forward<(Tensor, Tensor)>) -> Case {
    cell(loss, TWINS, |loss, x| loss.call(&(x[0].sigmoid()?, x[1].sigmoid()?)))
}

/// The input is the logarithm of a share, and the target is a share.
#[track_caller]
fn of_logarithms(loss: impl Forward<(Tensor, Tensor)>) -> Case {
    cell(loss, TWINS, |loss, x| loss.call(&(x[0].log_sigmoid()?, x[1].sigmoid()?)))
}

#[test]
fn of_losses() -> Result<()> {
    let weight = Tensor::ones([4])?;
    check(&[
        of_labels(CrossEntropyLoss::new()),
        of_labels(CrossEntropyLoss::new().reduction("none")),
        of_labels(CrossEntropyLoss::new().label_smoothing(0.2).weight(&weight)?),
        of_labels(NllLoss::new().weight(&weight)?),
        function(&[&[2, 3, 2]], |x| cross_entropy(&x[0], &indices(&[2, 0, 1, 1], [2, 2])?)),
        function(TWINS, |x| cross_entropy(&x[0], &x[1].softmax(1)?)),
        function(TWINS, |x| mse_loss(&x[0], &x[1])),
        function(TWINS, |x| l1_loss(&x[0], &x[1])),
        function(TWINS, |x| huber_loss(&x[0], &x[1])),
        function(TWINS, |x| smooth_l1_loss(&x[0], &x[1])),
        function(TWINS, |x| binary_cross_entropy_with_logits(&x[0], &x[1].sigmoid()?)),
        of_shares(MseLoss::new().reduction("sum")),
        of_shares(BceLoss::new()),
        of_logarithms(BceWithLogitsLoss::new().reduction("none").pos_weight(&weight)?),
        of_logarithms(KlDivLoss::new().reduction("batchmean")),
        cell(KlDivLoss::new().log_target(true), TWINS, |loss, x| {
            loss.call(&(x[0].log_sigmoid()?, x[1].log_sigmoid()?))
        }),
    ]);
    Ok(())
}

/// Zero is where a formula that avoids overflow changes branch, and where a layer with no bias starts.
#[test]
fn smooth_functions_keep_their_curvature_at_zero() -> Result<()> {
    let cases: [(Function, f64); 9] = [
        (|x| x.pow(2), 2.0),
        (|x| x.pow(1), 0.0),
        (|x| x.pow(x.new_full([1], 2.0)?), 2.0),
        (Tensor::softplus, 0.25),
        (Tensor::log_sigmoid, -0.25),
        (Tensor::silu, 0.5),
        (|x| binary_cross_entropy_with_logits(x, &x.ones_like()?), 0.25),
        (|x| huber_loss(x, &x.zeros_like()?), 1.0),
        (|x| smooth_l1_loss(x, &x.zeros_like()?), 1.0),
    ];
    let found = cases.iter().map(|it| hessian(&super::vector(&[0.0]), it.0)?.item::<f64>());
    assert_eq!(found.collect::<Result<Vec<_>>>()?, cases.map(|it| it.1));
    Ok(())
}

/// PyTorch has no second derivative of these to compare with.
#[test]
fn of_sampling_distances_and_alignments() {
    const IMAGE: &[&[usize]] = &[&[1, 2, 3, 4], &[1, 2, 2, 2]];
    fn sampled(x: &[Tensor], mode: &str, outside: &str) -> Result<Tensor> {
        x[0].grid_sample(&x[1], mode, outside, false)
    }
    check(&[
        function(IMAGE, |x| sampled(x, "bilinear", "zeros")),
        function(IMAGE, |x| sampled(x, "bicubic", "reflection")),
        function(TWINS, |x| x[0].cdist(&x[1], 2.0)? + x[0].cdist(&x[1], 3.0)?),
        function(&[&[3, 4]], |x| multi_margin_loss(&x[0], &indices(&[0, 3, 1], [3])?)),
        function(&[&[4]], |x| multilabel_margin_loss(&x[0], &indices(&[2, 0, -1, 1], [4])?)),
        function(&[&[2, 4, 3]], |x| {
            ctc_loss(&x[0], &indices(&[1, 1, 2], [3])?, &indices(&[4, 2], [2])?, &indices(&[2, 1], [2])?)
        }),
        cell(EmbeddingBag::new(3, 2).mode("sum"), &[&[2, 2]], |it, x| {
            it.call(&(indices(&[0, 2, 2, 1], [2, 2])?, None, x[0].clone()))
        }),
    ]);
}
