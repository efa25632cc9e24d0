//! `Recompute` changes no gradient, buffer or random number.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use layers_core::prelude::*;

use super::assert_same_gradients;
use crate::common::{as_f64, assert_fails};
use crate::sequence_support::assert_close;

/// Takes two steps with and without `Recompute`: the second shows that the first left the streams in place.
/// `loss` gets the block, and an input of `[2, 4, 6]` that has a gradient too.
fn assert_unchanged<In: Tensors, Out: Tensors, L: Forward<In, Out>>(
    block: impl Fn() -> L,
    loss: impl Fn(&dyn Forward<In, Out>, &Tensor) -> Result<Tensor>,
) -> Result<()> {
    let run = |wrap: fn(L) -> Box<dyn Forward<In, Out>>| {
        seed(0);
        let model = (Param::new([2, 4, 6], Init::normal(0.0, 1.0)), wrap(block()));
        let step = || model.value_and_grad_allow_unused(|(x, block)| loss(&**block, &x.tensor()?));
        Result::<_>::Ok(([step()?, step()?], model.state_dict()?))
    };
    let ((kept, state), (redone, found)) = (run(|it| Box::new(it))?, run(|it| Box::new(Recompute::new(it)))?);
    for (kept, redone) in kept.iter().zip(&redone) {
        assert_close(&redone.0, &kept.0, 1e-6);
        assert_same_gradients(&redone.1, &kept.1);
    }
    state.iter().for_each(|(path, weight)| assert_close(&found[path], weight, 1e-6));
    Ok(())
}

fn block() -> Sequential {
    sequential![Linear::new(6, 6), BatchNorm1d::new(4).momentum(None), Dropout::new(0.5), Tanh]
}

fn once(block: &dyn Forward, x: &Tensor) -> Result<Tensor> {
    block.call(x)?.sin()?.sum(..)
}

#[test]
fn masks_and_statistics_are_those_of_the_first_run() -> Result<()> {
    assert_unchanged(block, once)?;
    assert_unchanged(block, |block, x| once(block, &block.call(x)?))?;
    assert_unchanged(block, |block, x| once(block, &x.detach()))?;
    assert_unchanged(|| sequential![block(), Lambda::new(|x| x * Tensor::rand(x.shape())?)], once)
}

#[test]
fn a_block_may_hold_another_or_give_its_input_back() -> Result<()> {
    assert_unchanged(
        || sequential![block(), Recompute::new(block()), Recompute::new(block()), block()],
        once,
    )?;
    assert_unchanged(|| Recompute::new(Recompute::new(block())), once)?;
    assert_unchanged(|| Identity, once)
}

#[test]
fn any_input_and_output_pass_through() -> Result<()> {
    let encoder = || TransformerEncoderLayer::new(6, 2).dim_feedforward(5);
    let padding = Tensor::arange(8)?.reshape([2, 4])?.ge(6)?;
    assert_unchanged::<Masked, Tensor, _>(encoder, |block, x| {
        let bias = x.select(0, 0)?.narrow(1, 0, 4)?;
        block.call(&Masked::new(x).key_padding_mask(&padding).attn_mask(&bias))?.sin()?.sum(..)
    })?;
    type State = (Tensor, Tensor);
    assert_unchanged::<(Tensor, Option<State>), (Tensor, State), _>(
        || Lstm::new(6, 3),
        |block, x| {
            let (_, state) = block.call(&(x.clone(), None))?;
            let (output, (_, memory)) = block.call(&(x.clone(), Some(state)))?;
            output.sum(..)? * memory.sum(..)?
        },
    )
}

#[test]
fn frozen_and_unused_weights_get_no_gradient() -> Result<()> {
    let frozen = || {
        let mut block = block();
        block.freeze_matching("1").unwrap();
        block
    };
    assert_unchanged(frozen, once)?;
    let cut = || sequential![Linear::new(6, 6), Lambda::new(|x| Ok(x.detach())), block()];
    assert_unchanged(cut, once)?;
    let x = Tensor::ones([2, 4, 6])?;
    assert_fails(Recompute::new(cut()).value_and_grad(|it| once(it, &x)), &["does not depend", "0.weight"]);
    Ok(())
}

#[test]
fn a_change_before_the_backward_pass_is_not_seen_by_it() -> Result<()> {
    let changes: [fn(&mut Sequential); 2] = [Sequential::eval, Sequential::freeze];
    for change in changes {
        let run = |wrap: fn(Sequential) -> Box<dyn Forward>| {
            seed(0);
            let (mut block, x) = (block(), Tensor::randn([2, 4, 6])?);
            wrap(block.share()).value_and_grad(|model| once(model, &x).inspect(|_| change(&mut block)))
        };
        assert_same_gradients(&run(|it| Box::new(Recompute::new(it)))?.1, &run(|it| Box::new(it))?.1);
    }
    Ok(())
}

#[test]
fn it_works_inside_and_around_other_gradients() -> Result<()> {
    assert_unchanged(block, |block, x| grad(x, |x| once(block, x))?.square()?.sum(..))?;
    assert_unchanged(|| sequential![block(), Lambda::new(|x| grad(x, |x| x.pow(3)?.sum(..)))], once)?;
    seed(0);
    let (block, x) = (sequential![Linear::new(3, 3), Tanh], Tensor::randn([3])?);
    let frugal = Recompute::new(block.share());
    assert_close(&grad(&x, |x| once(&frugal, x))?, &grad(&x, |x| once(&block, x))?, 1e-6);
    assert_close(&jacobian(&x, |x| frugal.call(x))?, &jacobian(&x, |x| block.call(x))?, 1e-6);
    Ok(())
}

#[test]
fn a_hook_acts_once_and_its_change_is_differentiated() -> Result<()> {
    assert_unchanged(block, |block, x| {
        let mut calls = 0;
        let double = |_: &str, outputs: &mut [Tensor]| {
            calls += 1;
            (&outputs[0] * 2).map(|doubled| outputs[0] = doubled)
        };
        let loss = Hooks::new().after("0", double).run(block, || once(block, x));
        assert_eq!(calls, 1);
        loss
    })
}

#[test]
fn a_block_that_does_not_repeat_itself_is_an_error() -> Result<()> {
    let calls = Arc::new(AtomicU32::new(1));
    let counted = Arc::clone(&calls);
    let noisy = Lambda::new(move |x| x * f64::from(counted.fetch_add(1, Ordering::Relaxed)));
    let (block, x) = (Recompute::new(noisy), Tensor::ones([2])?);
    assert_fails(grad(&x, |x| once(&block, x)), &["another result", "random numbers"]);
    assert_eq!(as_f64(&block.call(&x)?), [3.0; 2]);
    assert_eq!(calls.load(Ordering::Relaxed), 4);
    Ok(())
}

#[test]
fn a_deep_stack_needs_less_than_half_the_memory() -> Result<()> {
    // Too small for the pool of buffers, which would hide it from the count.
    let x = Tensor::ones([4000])?;
    let peak = |wrap: fn(Sequential) -> Box<dyn Forward>| {
        let block = || Sequential::from_named((0..8).map(|at| (at.to_string(), Lambda::new(Tensor::sin))));
        let stack = (0..8).map(|_| block().map(wrap)).collect::<Result<Vec<_>>>().unwrap();
        let loss = |x: &Tensor| stack.iter().try_fold(x.clone(), |x, block| block.call(&x))?.sum(..);
        allocation_counter::measure(|| drop(grad(&x, loss).unwrap())).bytes_max
    };
    let (redone, kept) = (peak(|it| Box::new(Recompute::new(it))), peak(|it| Box::new(it)));
    assert!(2 * redone < kept, "{redone} bytes against {kept}");
    Ok(())
}

#[test]
fn a_recorded_tensor_from_outside_the_input_is_an_error() -> Result<()> {
    let found = grad(&Tensor::ones([2])?, |x| {
        let captured = x.clone();
        once(&Recompute::new(Lambda::new(move |y| y * &captured)), x)
    });
    assert_fails(found, &["recompute", "part of the input"]);
    Ok(())
}

#[test]
fn a_trainer_takes_the_same_steps() -> Result<()> {
    let run = |wrap: fn(Sequential) -> Sequential| {
        seed(0);
        let (mut model, x) = (wrap(block()), Tensor::randn([7, 4, 6])?);
        let batches = from_tensors(&x, &x)?.batch(4).collate();
        let loss = |model: &Sequential, (x, y): &(Tensor, Tensor)| mse_loss(&model.call(x)?, y);
        Trainer::new(&mut model, Sgd::new(0.5), batches, loss).accumulate(2).epochs(2).quiet(true).fit()?;
        model.state_dict()
    };
    let found = run(|it| sequential![Recompute::new(it)])?;
    run(|it| sequential![it])?.iter().for_each(|(path, weight)| assert_close(&found[path], weight, 1e-6));
    Ok(())
}

#[test]
fn a_tensor_taken_out_of_the_block_is_an_error_only_if_it_needs_a_gradient() -> Result<()> {
    let slot = Arc::new(Mutex::new(None));
    let filled = Arc::clone(&slot);
    let tap = Lambda::new(move |x| {
        *filled.lock().unwrap() = Some(x.square()?.sum(..)?);
        Ok(x.clone())
    });
    let taken = || slot.lock().unwrap().take().unwrap();
    let (block, x) = (Recompute::new(sequential![Recompute::new(tap)]), Tensor::ones([2])?);
    let mend = ["recompute", "part of the output"];
    assert_fails(grad(&x, |x| block.call(x)?.sum(..)? + taken()), &mend);
    assert_fails(grad(&x, |x| block.call(x).map(|_| taken())), &mend);
    assert_fails(grad(&x, |x| block.call(x).and_then(|_| block.call(&taken()))), &mend);
    assert_eq!(as_f64(&grad(&x, |x| block.call(x)?.sum(..)? * taken().detach())?), [2.0; 2]);
    let earlier = taken();
    assert_eq!(as_f64(&grad(&x, |x| block.call(x)?.sum(..)? * earlier)?), [2.0; 2]);
    Ok(())
}

#[test]
fn the_block_can_be_edited_before_the_backward_pass() -> Result<()> {
    let mut model = sequential![Recompute::new(sequential![Linear::new(2, 1)])];
    let weight = model.submodule::<Linear>("0.0")?.weight().tensor()?;
    let slope = grad(&Tensor::ones([2])?, |x| {
        let y = model.call(x)?;
        *model.submodule_mut("0.0")? = Linear::new(2, 3);
        y.sum(..)
    })?;
    assert_eq!(as_f64(&slope), as_f64(&weight));
    assert_eq!(model.call(&slope)?.sizes()?, [3]);
    Ok(())
}

#[test]
fn a_block_that_seeds_does_so_once() -> Result<()> {
    let next_draw = |block: &dyn Forward| {
        grad(&Tensor::ones([2])?, |x| block.call(x)?.sum(..)? * Tensor::rand([1])?)?;
        Tensor::rand([2]).map(|it| as_f64(&it))
    };
    let block = || Lambda::new(|x| x.sin().inspect(|_| seed(1)));
    assert_eq!(next_draw(&block())?, next_draw(&Recompute::new(block()))?);
    Ok(())
}

#[test]
fn other_threads_may_use_the_model_meanwhile() -> Result<()> {
    let (model, x) = (Recompute::new(sequential![Linear::new(8, 8), Gelu]), Tensor::ones([4, 8])?);
    let step = || model.value_and_grad(|model| once(model, &x)).map(|it| it.1);
    let alone = step()?;
    let steps = || (0..300).try_for_each(|_| step().map(|found| assert_same_gradients(&found, &alone)));
    std::thread::scope(|scope| {
        let other = scope.spawn(steps);
        steps().and(other.join().unwrap())
    })
}
