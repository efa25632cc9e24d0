//! What a plan fuses, and what it must leave apart.

use layers_core::prelude::*;

use super::{steps, trained_norm, written};
use crate::onnx_support::check_plan;

#[test]
fn a_convolution_takes_in_its_norm_residual_and_activation() -> Result<()> {
    seed(1);
    for (conv, method) in [
        (Conv2d::new(32, 32, 3).padding(1), " (Winograd)"),
        (Conv2d::new(32, 32, 3).padding(1).groups(32), " (depthwise)"),
        (Conv2d::new(32, 32, 3).padding(1).groups(2).bias(false), ""),
    ] {
        let model = sequential![Residual::new(sequential![conv, trained_norm(32)?]), Silu];
        let found =
            steps(&model, shape!["n", 32, "h", "w"], &[&[2, 32, 13, 9], &[1, 32, 1, 1], &[0, 32, 2, 2]])?;
        assert_eq!(found, [format!("conv + batch_norm + add + silu{method}")]);
    }
    Ok(())
}

#[test]
fn infinities_pass_through_a_planned_convolution_as_through_the_model() -> Result<()> {
    seed(2);
    let model = sequential![Conv2d::new(16, 16, 3).padding(1), Relu];
    let x = Tensor::randn([1, 16, 12, 12])?;
    let x = x.masked_fill(&x.gt(3)?, f64::INFINITY)?;
    assert!(x.isinf()?.any(..)?.item::<bool>()?);
    let plan = check_plan(&model, &x, std::slice::from_ref(&x))?;
    assert!(plan.to_string().contains("Winograd"));
    Ok(())
}

#[test]
fn what_is_read_twice_or_is_not_per_channel_stays_apart() -> Result<()> {
    seed(3);
    let layers = || sequential![Linear::new(6, 6)];
    let twice = written(layers(), |layers, x| {
        let y = x.apply(layers)?;
        y.relu()? + (y * 2)
    });
    assert_eq!(steps(&twice, shape!["n", 6], &[&[3, 6]])?, ["linear", "relu + mul + add"]);
    let rows = Tensor::randn([6, 1])?;
    let by_rows = written(layers(), move |layers, x| x.apply(layers)? * &rows);
    assert_eq!(steps(&by_rows, shape![6, 6], &[&[6, 6]])?, ["linear", "mul"]);
    let tied = written(layers(), |layers, x| (x.apply(layers)? * 2)?.apply(layers)? - 1);
    assert_eq!(steps(&tied, shape!["n", 6], &[&[3, 6]])?, ["linear", "mul", "linear + sub"]);
    Ok(())
}

#[test]
fn constants_are_computed_once() -> Result<()> {
    seed(4);
    let weight = Tensor::randn([5, 4])?;
    let model = written(sequential![], move |_, x| {
        let table = (Tensor::arange(5)? * 0.1)?.sin()?;
        (x.matmul(&(Tensor::ones([5, 4])? * &weight)?.t()?)? + table)?.tanh()
    });
    assert_eq!(steps(&model, shape!["n", 4], &[&[3, 4]])?, ["matmul + add + tanh"]);
    Ok(())
}

fn attention(hide: fn(Tensor, &Tensor) -> Result<Tensor>) -> super::Written {
    written(
        sequential![Linear::new(8, 8), Linear::new(8, 8).bias(false), Linear::new(8, 8)],
        move |layers, x| {
            let heads = |at: usize| rearrange!(x.apply(&layers[at])?, "n t (h d) -> n h t d", h = 2);
            let (q, k, v) = (heads(0)?, heads(1)?, heads(2)?);
            let steps = Tensor::arange(x.dim(1)?)?;
            let scores = (q.matmul(&k.transpose(-2, -1)?)? / 2)?;
            hide(scores, &(steps.unsqueeze(0)? - steps.unsqueeze(1)?)?)?.softmax(-1)?.matmul(&v)
        },
    )
}

#[test]
fn attention_is_recognised_however_it_is_masked() -> Result<()> {
    seed(5);
    type Hide = fn(Tensor, &Tensor) -> Result<Tensor>;
    let fused: [Hide; 6] = [
        |scores, _| Ok(scores),
        |scores, ahead| scores.masked_fill(&ahead.gt(0)?, f64::NEG_INFINITY),
        // The first query sees no key here and in the next, which gives NaN and then equal weights.
        |scores, ahead| scores.masked_fill(&ahead.ge(0)?, f64::NEG_INFINITY),
        |scores, ahead| ahead.lt(0)?.where_cond(scores, -1e9),
        |scores, ahead| ((ahead.abs()? * -0.5)? + scores)? * 1.5,
        |scores, ahead| (scores + (ahead * 0.1))?.masked_fill(&ahead.gt(1)?, f64::NEG_INFINITY),
    ];
    let apart: [Hide; 3] = [
        |scores, ahead| (scores + (ahead * 0.1))?.masked_fill(&ahead.gt(1)?, f32::MIN),
        |scores, ahead| scores.masked_fill(&ahead.ge(0)?, -3),
        |scores, _| scores * -1,
    ];
    for (at, hide) in fused.into_iter().chain(apart).enumerate() {
        let found =
            steps(&attention(hide), shape!["n", "t", 8], &[&[2, 5, 8], &[1, 90, 8], &[1, 1, 8], &[2, 0, 8]])?;
        assert_eq!(found[0], "linear + linear + linear");
        assert_eq!(found.iter().any(|it| it == "attention"), at < fused.len(), "{at}: {found:?}");
    }
    Ok(())
}

#[test]
fn parallel_projections_are_one_product() -> Result<()> {
    let model = Parallel::concat(-1, sequential![Linear::new(4, 3), Linear::new(4, 5)]);
    assert_eq!(steps(&model, shape!["n", 4], &[&[3, 4]])?, ["linear + linear"]);
    Ok(())
}

#[test]
fn blocks_share_a_plan_only_if_their_records_are_equal() -> Result<()> {
    seed(6);
    let block = |shift: f64| {
        sequential![Linear::new(4, 4), Lambda::new(move |x| x.sin()? + shift), Linear::new(4, 4)]
    };
    let model = sequential![a: block(1.0), b: block(1.0), c: block(1.0), d: block(2.0)];
    let own = ["linear", "sin + add", "linear"];
    assert_eq!(steps(&model, shape!["n", 4], &[&[3, 4]])?, [&own[..], &["as a"], &own].concat());
    assert!(model.compile(&Tensor::ones([1, 4])?)?.to_string().contains("b to c"));
    Ok(())
}

#[test]
fn a_layer_that_is_called_many_times_is_packed_once() -> Result<()> {
    let model = written(sequential![Linear::new(64, 64)], |layers, x| {
        (0..20).try_fold(x.clone(), |x, _| x.apply(layers)?.tanh())
    });
    let text = model.compile(&Tensor::symbolic(shape!["n", 64]))?.to_string();
    assert!(text.contains("16.25 KiB of weights"), "{text}");
    Ok(())
}

#[test]
fn a_large_batch_goes_through_convolutions_a_sample_at_a_time() -> Result<()> {
    seed(9);
    let depthwise = Conv2d::new(32, 32, 3).padding(1).groups(32);
    let layers = sequential![Conv2d::new(3, 32, 1), depthwise, MaxPool2d::new(2), Conv2d::new(32, 8, 1)];
    let model = written(layers, |layers, x| {
        let (own, shared) = (x.narrow(1, 0, 1)?.narrow(2, 0, 1)?, x.mean_keepdim([0, 1])?);
        let wide = layers[0].call(x)?;
        let scaled = ((layers[1].call(&wide)?.relu()? + &wide)? * shared)?;
        let narrow = layers[3].call(&layers[2].call(&(scaled * own)?)?)?;
        narrow + wide.mean(..)?
    });
    let runs = [4, 5].map(|batch| Tensor::randn([batch, 3, 48, 48]).unwrap());
    check_plan(&model, &Tensor::symbolic(shape!["n", 3, 48, 48]), &runs).map(drop)
}

#[test]
fn a_factor_with_as_many_channels_as_the_batch_has_samples_is_not_cut_up() -> Result<()> {
    seed(10);
    let model = written(sequential![Conv2d::new(3, 32, 1), Conv2d::new(32, 3, 1)], |layers, x| {
        let factor = x.select(1, 0)?;
        let y = x.apply(layers)?;
        y * factor.sigmoid()?
    });
    let x = Tensor::randn([3, 3, 64, 64])?;
    check_plan(&model, &x, std::slice::from_ref(&x)).map(drop)
}

#[test]
fn a_fill_replaces_whatever_score_is_under_it() -> Result<()> {
    let x = Tensor::from_vec(vec![0_f32, 0.0, 1.0, 2.0, 3.0, 1.0], [3, 2])?;
    let hidden = |count| Tensor::arange(3)?.lt(count);
    let cosines = written(sequential![], move |_, x| {
        let scores = x.matmul(&(x / x.norm_keepdim(-1)?)?.t()?)?;
        scores.masked_fill(&hidden(1)?, f64::NEG_INFINITY)?.softmax(-1)?.matmul(x)
    });
    let two_masks = written(sequential![], move |_, x| {
        let scores =
            x.matmul(&x.t()?)?.masked_fill(&Tensor::ones([3, 3])?.triu(1)?.gt(0)?, f64::NEG_INFINITY)?;
        scores.masked_fill(&hidden(2)?, -1e9)?.softmax(-1)?.matmul(x)
    });
    [cosines, two_masks]
        .iter()
        .try_for_each(|model| check_plan(model, &x, std::slice::from_ref(&x)).map(drop))
}

#[test]
fn a_scale_that_would_make_weights_infinite_is_not_folded() -> Result<()> {
    seed(11);
    let divisors = Tensor::from_vec(vec![0_f32, 1.0, -2.0], [3])?;
    let model = written(sequential![Linear::new(6, 3)], move |layers, x| {
        (x.apply(layers)? / &divisors)?.clamp(-5, 5)
    });
    assert_eq!(steps(&model, shape!["n", 6], &[&[4, 6]])?[0], "linear");
    let twice = written(sequential![Linear::new(6, 3)], |layers, x| x.apply(layers)? * x.apply(layers)?);
    assert_eq!(steps(&twice, shape!["n", 6], &[&[4, 6]])?, ["linear", "mul"]);
    Ok(())
}
