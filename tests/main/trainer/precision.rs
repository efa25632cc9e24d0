//! Mixed precision.

use layers_core::prelude::*;

use super::{assert_resumes, kept};
use crate::common::{as_f64, assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{Batch, batches, net, score};

#[test]
fn products_are_those_of_a_model_in_half_precision() -> Result<()> {
    seed(0);
    let layers: [(Box<dyn Forward>, &[usize]); 4] = [
        (Box::new(Linear::new(5, 3)), &[2, 5]),
        (Box::new(Conv1d::new(2, 2, 3)), &[2, 2, 5]),
        (Box::new(ConvTranspose1d::new(2, 2, 3)), &[2, 2, 5]),
        (Box::new(Gru::new(3, 2)), &[2, 4, 3]),
    ];
    for ((layer, sizes), dtype) in layers.iter().flat_map(|it| [(it, DType::F16), (it, DType::BF16)]) {
        let (x, mut half) = (Tensor::randn(*sizes)?, layer.duplicate());
        half.set_dtype(dtype)?;
        let (loss, grads) = layer.value_and_grad(|it| autocast(dtype, || it.call(&x))?.sum(..))?;
        let (expected, slopes) =
            half.value_and_grad(|it| it.call(&x.to_dtype(dtype)?)?.to_dtype(DType::F32)?.sum(..))?;
        assert_eq!(as_f64(&loss), as_f64(&expected));
        for (path, gradient) in grads.iter() {
            assert_eq!((gradient.dtype(), as_f64(gradient)), (DType::F32, as_f64(&slopes[path])), "{path}");
        }
        let plain = autocast(dtype, || autocast(DType::F32, || layer.call(&x)))?;
        assert_eq!(as_f64(&plain), as_f64(&layer.call(&x)?));
    }
    assert_fails(autocast(DType::F64, || Ok(())), &["f16, bf16 or f32"]);
    Ok(())
}

#[test]
fn a_recomputed_block_repeats_in_its_precision() -> Result<()> {
    let (block, x) = (sequential![Linear::new(4, 4), Tanh, Linear::new(4, 1)], Tensor::randn([3, 4])?);
    let gradient = |it: &dyn Forward| grad(&x, |x| autocast(DType::BF16, || it.call(x))?.sum(..));
    assert_eq!(as_f64(&gradient(&Recompute::new(block.share()))?), as_f64(&gradient(&block)?));
    Ok(())
}

#[test]
fn scaling_saves_small_gradients_and_loses_no_step_to_an_overflow() -> Result<()> {
    let train = |factor: f64, dtype, epochs| {
        seed(0);
        let mut model = sequential![Linear::new(3, 2)];
        let loss = |model: &Sequential, (x, y): &Batch| cross_entropy(&model.call(x)?, y)? * factor;
        let trainer =
            Trainer::new(&mut model, Sgd::new(0.5 / factor), batches(8, 8), loss).epochs(epochs).quiet(true);
        trainer.autocast(dtype).fit().map(|_| weights(&model))
    };
    assert_near("small", &train(1e-7, DType::F16, 3)?, &train(1e-7, DType::F32, 3)?, 5e-3);
    assert_near("large", &train(1e3, DType::F16, 1)?, &train(1e3, DType::F32, 1)?, 5e-3);
    assert_resumes(
        || net(0),
        |model, folder, stop| {
            kept(Trainer::new(model, AdamW::new(0.05), batches(24, 8), score), folder, stop)
                .autocast(DType::F16)
                .fit()
                .map(drop)
        },
    )
}

#[test]
fn a_scaler_halves_its_factor_at_an_overflow() -> Result<()> {
    let (model, mut scaler) = (Linear::new(2, 1), GradScaler::new());
    let output = |model: &Linear| autocast(DType::F16, || model.call(&Tensor::ones([1, 2])?)?.sum(..));
    for (is_fit, scale) in [(false, 32768.0), (true, 32768.0)] {
        let (_, mut grads) = model.value_and_grad(|model| scaler.scale(&output(model)?))?;
        assert_eq!((scaler.unscale(&mut grads)?, scaler.get_scale()), (is_fit, scale));
    }
    Ok(())
}

#[test]
fn half_weights_keep_their_small_gradients() -> Result<()> {
    let train = |dtype| {
        seed(0);
        let mut model = sequential![Linear::new(3, 2)];
        model.set_dtype(dtype)?;
        let loss = |model: &Sequential, (x, y): &Batch| {
            cross_entropy(&model.call(&x.to_dtype(dtype)?)?.to_dtype(DType::F32)?, y)? * 1e-7
        };
        Trainer::new(&mut model, Sgd::new(5e6), batches(8, 8), loss).epochs(3).quiet(true).fit()?;
        Ok::<_, Error>(weights(&model))
    };
    assert_near("weights", &train(DType::F16)?, &train(DType::F32)?, 5e-3);
    Ok(())
}

#[test]
fn numbers_past_the_range_of_f16_do_not_become_infinite() -> Result<()> {
    let halves = Tensor::full([70_000], 0.5)?.to_dtype(DType::F16)?;
    assert_near("a masked mean", &as_f64(&(halves.sum(..)? / halves.gt(0)?.sum(..)?)?), &[0.5], 1e-3);
    let pair = halves.narrow(0, 0, 2)?;
    assert_eq!(as_f64(&pair.masked_fill(&pair.gt(0)?, -1e9)?.softmax(0)?), [0.5; 2]);

    let (x, mask) = (Tensor::ones([2, 2])?, Tensor::full([2, 2], -1e9)?);
    let attend = || x.scaled_dot_product_attention(&x, &x, AttentionOptions::new().attn_mask(&mask));
    assert_eq!(as_f64(&autocast(DType::F16, attend)?), as_f64(&attend()?));
    Ok(())
}

#[test]
fn a_part_in_full_precision_has_its_backward_pass_in_it() -> Result<()> {
    let (layer, x) = (Linear::new(4, 4), Tensor::randn([3, 4])?);
    let gradient = || grad(&x, |x| autocast(DType::F32, || layer.call(x))?.sum(..)? * 1e-9);
    assert_eq!(as_f64(&autocast(DType::F16, gradient)?), as_f64(&gradient()?));
    Ok(())
}
