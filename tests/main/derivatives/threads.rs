//! A gradient is whole or an error, wherever its parts are computed.

use std::sync::Barrier;

use layers_core::prelude::*;

use super::{assert_same_gradients, vector};
use crate::common::{as_f64, assert_fails, assert_near};

fn elsewhere<T: Send>(run: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

fn model_and_input() -> Result<(Sequential, Tensor)> {
    seed(0);
    Ok((sequential![Linear::new(3, 4), LayerNorm::new(4), Silu, Linear::new(4, 1)], Tensor::randn([2, 3])?))
}

#[test]
fn a_tensor_takes_its_recordings_to_another_thread() -> Result<()> {
    let function = |w: &Tensor| w + elsewhere(|| w.silu())?;
    let (w, s) = (Param::new([1], Init::ones()), 1.0 / (1.0 + (-1_f64).exp()));
    let (_, gradients) = w.value_and_grad(|w| function(&w.tensor()?))?;
    assert_near("first", &as_f64(&gradients[""]), &[1.0 + s * (2.0 - s)], 1e-6);
    let second = hessian(&w.tensor()?, function)?;
    assert_near("second", &as_f64(&second), &[s * (1.0 - s) * (3.0 - 2.0 * s)], 1e-6);
    let inner = grad(&vector(&[2.0]), |x| elsewhere(|| grad(x, |x| x.pow(3))))?;
    assert_eq!(as_f64(&inner), [12.0]);
    Ok(())
}

#[test]
fn a_parameter_read_on_another_thread_is_an_error_unless_detached() -> Result<()> {
    let (model, x) = model_and_input()?;
    let both = |model: &Sequential, finish: fn(&Tensor) -> Tensor| {
        (model.call(&x)? + finish(&elsewhere(|| model.call(&x))?))?.sum(..)
    };
    assert_fails(model.value_and_grad(|model| both(model, Tensor::clone)), &["another thread", "detach"]);
    let penalty = |model: &Sequential| elsewhere(|| grad(&x, |x| model.call(x)?.sum(..)))?.sum(..);
    assert_fails(model.value_and_grad_allow_unused(penalty), &["another thread"]);
    let (_, expected) = model.value_and_grad(|model| model.call(&x)?.sum(..))?;
    assert_same_gradients(&model.value_and_grad(|model| both(model, Tensor::detach))?.1, &expected);
    Ok(())
}

#[test]
fn inference_goes_on_beside_a_recording() -> Result<()> {
    let (model, x) = model_and_input()?;
    let (loss, expected) = model.value_and_grad(|model| model.call(&x)?.sum(..))?;
    let (_, found) = model.value_and_grad(|model| {
        assert_eq!(elsewhere(|| model.call(&x)?.sum(..)?.item::<f32>())?, loss.item::<f32>()?);
        model.call(&x)?.sum(..)
    })?;
    assert_same_gradients(&found, &expected);
    Ok(())
}

#[test]
fn two_threads_record_one_model_at_once() -> Result<()> {
    let (model, x) = model_and_input()?;
    let frugal = Recompute::new(model.share());
    let (_, expected) = model.value_and_grad(|model| model.call(&x)?.sum(..))?;
    for layer in [&model as &dyn Forward, &frugal] {
        let both = Barrier::new(2);
        let run = || {
            model.value_and_grad(|_| {
                both.wait();
                let output = layer.call(&x);
                both.wait();
                output?.sum(..)
            })
        };
        let found =
            std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|it| it.join().unwrap()));
        for found in found {
            assert_same_gradients(&found?.1, &expected);
        }
    }
    Ok(())
}

/// A pool's thread takes up other jobs while it waits, so one recording starts inside another.
#[test]
fn a_job_that_a_pool_starts_inside_another_gets_its_own_gradients() -> Result<()> {
    let (model, x) = model_and_input()?;
    let loss = |model: &Sequential, scale: f64| (model.call(&x)? * scale)?.sum(..);
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let mut inner = None;
    let outer = pool.scope(|scope| {
        scope.spawn(|_| inner = Some(model.value_and_grad(|model| loss(model, 2.0))));
        model.value_and_grad(|model| {
            assert_eq!(rayon_core::yield_now(), Some(rayon_core::Yield::Executed));
            loss(model, 3.0)
        })
    });
    assert_same_gradients(&inner.unwrap()?.1, &model.value_and_grad(|model| loss(model, 2.0))?.1);
    assert_same_gradients(&outer?.1, &model.value_and_grad(|model| loss(model, 3.0))?.1);
    Ok(())
}
