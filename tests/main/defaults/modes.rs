//! Modes, weights out of a model's reach, and the correct programs that look like those mistakes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, reloaded, values};
use crate::optim::weights;
use crate::train::{Batch, batches, net, score};

fn dropping() -> Sequential {
    sequential![Linear::new(4, 32), Dropout::new(0.5), Linear::new(32, 2)]
}

fn is_random(model: &impl Forward) -> Result<bool> {
    let x = Tensor::ones([8, 4])?;
    Ok(values(&model.call(&x)?) != values(&model.call(&x)?))
}

pub(super) fn step(model: &mut impl Forward, x: &Tensor) -> Result<()> {
    let (_, gradients) = model.value_and_grad(|model| model.call(x)?.square()?.mean(..))?;
    Sgd::new(0.1).step(model, &gradients)
}

#[test]
fn a_share_follows_its_cells_mode_and_a_duplicate_does_not() -> Result<()> {
    let mut net = dropping();
    let (features, share, duplicate) = (net.slice(..-1), net.share(), net.duplicate());
    net.eval();
    assert_eq!([is_random(&features)?, is_random(&share)?, is_random(&duplicate)?], [false, false, true]);
    net.train();
    assert!(is_random(&features)?);
    Ok(())
}

#[test]
fn a_loaded_model_predicts_only_once_it_has_a_mode() -> Result<()> {
    let (folder, mut saved) = (tempfile::tempdir()?, dropping());
    let [whole, bare] = ["whole", "bare"].map(|name| folder.path().join(name));
    saved.save(&whole)?;
    saved.save_weights(&bare)?;
    let with = |load: &dyn Fn(&mut Sequential) -> Result<()>| {
        let mut model = dropping();
        load(&mut model).map(|()| model)
    };
    let loaded = || {
        let state = saved.state_dict()?;
        let by_weights = [with(&|it| it.load_weights(&whole))?, with(&|it| it.load_weights(&bare))?];
        Result::<_>::Ok(
            by_weights
                .into_iter()
                .chain([Sequential::load(&whole)?, with(&|it| it.load_state_dict(&state))?]),
        )
    };
    for mut model in loaded()? {
        assert_fails(is_random(&model), &["1: Dropout", "`eval()`", "`train()`"]);
        model.eval();
        assert!(!is_random(&model)?);
        // Monte Carlo dropout.
        model.train();
        assert!(is_random(&model)?);
    }
    for mut model in loaded()? {
        step(&mut model, &Tensor::ones([2, 4])?)?;
        assert!(is_random(&model)?);
    }

    saved.eval();
    saved.save(&whole)?;
    let mut model = with(&|it| it.load_weights(&whole))?;
    assert!(!is_random(&Sequential::load(&whole)?)? && !is_random(&model)?);
    step(&mut model, &Tensor::ones([2, 4])?)?;
    assert!(is_random(&model)?, "weights that are loaded to be trained keep their dropout");
    model.train();
    model.load_weights(&whole)?;
    assert_fails(is_random(&model), &["`eval()`", "`train()`"]);
    Ok(())
}

#[test]
fn a_loop_does_not_train_what_was_left_in_evaluation() -> Result<()> {
    let (mut fitted, x) = (net(0), Tensor::randn([4, 3])?);
    Trainer::new(&mut fitted, Sgd::new(0.1), batches(8, 8), score).quiet(true).fit()?;
    let mut wrapped = sequential![reloaded(&fitted)?, Linear::new(2, 2)];
    assert_fails(step(&mut fitted, &x), &["call `train()`"]);
    assert_fails(step(&mut wrapped, &x), &["call `train()`"]);
    fitted.eval();
    wrapped.get_mut(0)?.freeze();
    step(&mut fitted, &x).and_then(|()| step(&mut wrapped, &x))
}

#[test]
fn a_trainers_loss_uses_no_weight_that_it_would_not_train() -> Result<()> {
    let mut other = sequential![Linear::new(2, 2), Dropout::new(0.1)];
    let fit = |other: &Sequential| {
        let loss = |model: &Sequential, (x, y): &Batch| cross_entropy(&other.call(&model.call(x)?)?, y);
        Trainer::new(&mut net(0), Sgd::new(0.1), batches(8, 8), loss).quiet(true).fit()
    };
    assert_fails(fit(&other), &["no part of the model"]);
    other.eval();
    assert_fails(fit(&other), &["no part of the model", "`freeze` it"]);
    let mut teacher = net(1);
    teacher.eval();
    let distilled =
        |model: &Sequential, (x, _): &Batch| mse_loss(&model.call(x)?, &teacher.call(x)?.detach());
    Trainer::new(&mut net(0), Sgd::new(0.1), batches(8, 8), distilled)
        .validation(batches(8, 8))
        .quiet(true)
        .fit()?;
    other.freeze();
    fit(&other).map(drop)
}

#[test]
fn a_model_that_needs_no_mode_is_not_asked_for_one() -> Result<()> {
    assert!(is_random(&dropping())?, "a new model is in training");
    assert!(!is_random(&reloaded(&sequential![Linear::new(4, 2), Dropout::new(0.0), LayerNorm::new([2])])?)?);
    Ok(())
}

#[test]
fn a_frozen_body_in_evaluation_stays_there_until_it_is_unfrozen() -> Result<()> {
    let mut model = sequential![body: net(0), head: Linear::new(2, 2)];
    let modes = |model: &mut Sequential| {
        let mut seen = Vec::new();
        let loss = |model: &Sequential, batch: &Batch| {
            seen.push(model["body"].is_training());
            score(model, batch)
        };
        let trainer = Trainer::new(model, Sgd::new(0.1), batches(8, 8), loss).epochs(3).on_epoch(|run| {
            if run.record().epoch() == 2 {
                run.model().unfreeze();
            } else {
                // As a callback that prints samples does.
                run.model().eval();
            }
            Ok(())
        });
        trainer.quiet(true).fit().map(|_| seen)
    };
    model.get_mut("body")?.freeze();
    model.get_mut("body")?.eval();
    assert_eq!(modes(&mut model)?, [false, false, true]);

    model.get_mut("body")?.freeze();
    assert_eq!(modes(&mut model)?, [false, false, true], "as a teacher that was just trained");

    let mut model = reloaded(&model)?;
    model.get_mut("body")?.freeze();
    assert_eq!(modes(&mut model)?, [false, false, true], "as one from a file");

    model.get_mut("body")?.freeze();
    model.train();
    Trainer::new(&mut model, Sgd::new(0.1), batches(8, 8), score).quiet(true).fit()?;
    assert_eq!(modes(&mut model)?, [true; 3], "the last run had this frozen body in training");
    Ok(())
}

#[test]
fn a_setter_keeps_a_layer_frozen() -> Result<()> {
    fn frozen<M: Module>(mut layer: M) -> M {
        layer.freeze();
        layer
    }
    let layers: [Box<dyn Module>; 5] = [
        Box::new(frozen(Lstm::new(2, 2)).num_layers(2).bidirectional(true)),
        Box::new(frozen(Linear::new(2, 2).bias(false)).bias(true)),
        Box::new(frozen(Conv2d::new(2, 2, 1)).groups(2)),
        Box::new(frozen(BatchNorm1d::new(2).affine(false)).affine(true)),
        Box::new(frozen(MultiheadAttention::new(2, 1)).kdim(4)),
    ];
    for layer in layers {
        assert!(layer.named_parameters().values().all(|it| it.is_frozen()), "{}", layer.tree());
    }
    Ok(())
}

#[test]
fn a_layer_that_the_model_cannot_reach_is_refused() -> Result<()> {
    #[derive(Cell)]
    struct Skipping {
        #[cell(skip)]
        body: Vec<Linear>,
    }
    impl Forward for Skipping {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.body.call(x)
        }
    }
    let x = Tensor::ones([1, 4])?;
    assert_fails(Lambda::new(|x| Linear::new(4, 4).call(x)).call(&x), &["make it a field"]);
    assert_fails(Lambda::new(|x| Dropout::new(0.5).call(x)).call(&x), &["make it a field", "`eval()`"]);
    let mut model = Skipping { body: vec![Linear::new(4, 4)] };
    assert_fails(model.call(&x), &["`freeze`"]);
    assert_fails(reloaded(&model), &["`freeze()`"]);
    model.body.freeze();
    #[derive(Cell)]
    #[cell(chain)]
    struct Chained(#[cell(skip)] Linear, Relu);
    assert_fails(Chained(model.body[0].share(), Relu).call(&x), &["`chain` would not call it", "`freeze`"]);
    assert_eq!(model.call(&x)?.shape(), x.shape());
    Lambda::new(|x| Relu.call(&MaxPool1d::new(2).call(x)?)).call(&x.unsqueeze(0)?).map(drop)
}

#[test]
fn a_hook_never_gets_another_fields_output() -> Result<()> {
    #[derive(Cell)]
    struct Unit;
    impl Forward for Unit {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.relu()
        }
    }
    #[derive(Cell)]
    struct Swapped<A> {
        first: A,
        second: A,
    }
    impl<A: Forward> Forward for Swapped<A> {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.first.call(&(self.second.call(x)? * 2)?)
        }
    }
    let x = Tensor::ones([1])?;
    assert_fails(Swapped { first: Unit, second: Unit }.capture(&x, ["first"]), &["put each in a `Box`"]);
    let (_, captured) = Swapped { first: Box::new(Unit), second: Box::new(Unit) }.capture(&x, ["first"])?;
    assert_eq!(values(&captured["first"]), [2.0]);
    Ok(())
}

#[test]
fn threads_lose_no_batch_of_a_batch_norm() -> Result<()> {
    let (norm, x) = (BatchNorm1d::new(2), Tensor::randn([4, 2])?);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..200).for_each(|_| drop(norm.call(&x).unwrap())));
        }
    });
    assert_eq!(as_f64(&norm.state_dict()?["num_batches_tracked"]), [1600.0]);
    Ok(())
}

#[test]
fn a_panic_in_evaluate_restores_the_modes() {
    let mut model = net(0);
    let loss = |_: &Sequential, _: &Batch| -> Result<Tensor> { std::panic::resume_unwind(Box::new(())) };
    assert!(catch_unwind(AssertUnwindSafe(|| evaluate(&mut model, &batches(4, 4), loss))).is_err());
    assert!(model.is_training());
}

#[test]
fn a_gan_trains_each_side_through_the_other() -> Result<()> {
    let (mut generator, mut critic) = (dropping(), sequential![Dropout::new(0.1), Linear::new(2, 1)]);
    let (noise, before) = (Tensor::randn([8, 4])?, [weights(&generator), weights(&critic)]);
    let fake = generator.call(&noise)?;
    let (_, gradients) = critic.value_and_grad(|critic| critic.call(&fake)?.mean(..))?;
    Sgd::new(0.1).step(&mut critic, &gradients)?;
    let (_, gradients) =
        generator.value_and_grad(|generator| (-critic.call(&generator.call(&noise)?)?)?.mean(..))?;
    Sgd::new(0.1).step(&mut generator, &gradients)?;
    assert!(weights(&generator) != before[0] && weights(&critic) != before[1] && gradients.len() == 4);
    Ok(())
}

#[test]
fn a_target_may_come_from_the_model_itself_or_a_teacher() -> Result<()> {
    let (model, x) = (Linear::new(4, 2), Tensor::randn([8, 4])?);
    let target = (model.call(&x)? + 1)?;
    let (_, gradients) = model.value_and_grad(|model| mse_loss(&model.call(&x)?, &target))?;
    assert!(values(&gradients["bias"]).iter().all(|it| (it + 1.0).abs() < 1e-5));

    let mut teacher = reloaded(&dropping())?;
    teacher.freeze();
    teacher.eval();
    let (_, gradients) = model.value_and_grad(|model| mse_loss(&model.call(&x)?, &teacher.call(&x)?))?;
    assert_eq!(gradients.len(), 2);
    let mut held = sequential![Lambda::new(move |x| teacher.call(x)), Linear::new(2, 2)];
    step(&mut held, &x)
}

#[test]
fn a_hidden_state_is_carried_between_steps() -> Result<()> {
    let (mut model, mut state, mut states) = (Linear::new(2, 2), Tensor::zeros([4, 2])?, Vec::new());
    let batches = InMemory::new(vec![Tensor::ones([4, 2])?; 6]);
    let loss = |model: &Linear, x: &Tensor| {
        state = model.call(&(x + &state)?)?.tanh()?;
        states.push(values(&state));
        mse_loss(&state, x)
    };
    let history =
        Trainer::new(&mut model, Sgd::new(0.3), batches, loss).accumulate(2).epochs(3).quiet(true).fit()?;
    assert!(
        states.len() == 18
            && states[0] != states[1]
            && history.epochs()[2]["loss"] < history.epochs()[0]["loss"]
    );
    Ok(())
}

#[test]
fn gradients_alone_leave_a_loaded_model_predicting() -> Result<()> {
    let new = || sequential![Linear::new(3, 32), Dropout::new(0.5)];
    let (mut saved, x) = (new(), Tensor::ones([4, 3])?);
    saved.eval();
    let expected = saved.call(&x)?.to_vec::<f32>()?;
    let mut pair = (new(), new());
    for model in [&mut pair.0, &mut pair.1] {
        model.load_weights_from_bytes(&saved.to_bytes()?, &LoadOptions::new())?;
    }
    pair.1.freeze();
    let (_, gradients) = pair.value_and_grad(|(student, teacher)| {
        assert_eq!([student.is_training(), teacher.is_training()], [true, false]);
        mse_loss(&student.call(&x)?, &teacher.call(&x)?)
    })?;
    assert_eq!(pair.0.call(&x)?.to_vec::<f32>()?, expected);
    Sgd::new(0.1).step(&mut pair, &gradients)?;
    assert_eq!([pair.0.is_training(), pair.1.is_training()], [true, false]);
    Ok(())
}

#[test]
fn evaluate_leaves_another_model_as_it_is() -> Result<()> {
    let (mut model, mut other) = (net(0), net(1));
    let before = other.to_bytes()?;
    let mut loss_of =
        |other: &Sequential| evaluate(&mut model, &batches(24, 8), |_, batch| score(other, batch));
    assert_fails(loss_of(&other), &["as a new model is", "`eval()`"]);
    assert_eq!(other.to_bytes()?, before);
    other.eval();
    assert_eq!(loss_of(&other)?, loss_of(&other)?);
    Ok(())
}

#[test]
fn reseeding_a_model_decides_its_masks() -> Result<()> {
    let (mut model, x) = (reloaded(&dropping())?, Tensor::ones([8, 4])?);
    model.train();
    let [first, other, again] = [1, 2, 1].map(|from| {
        model.reseed(from);
        values(&model.call(&x).unwrap())
    });
    assert!(first == again && first != other);
    Ok(())
}

#[test]
fn a_forward_that_asks_its_own_cell_gets_that_cells_mode() -> Result<()> {
    #[derive(Cell)]
    struct Noisy(Sequential);
    impl Forward for Noisy {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            if self.is_training() { x + x.randn_like()? } else { Ok(x.clone()) }
        }
    }
    assert_fails(is_random(&Noisy(Sequential::new())), &["`is_training()`", "`Mode`"]);
    let mut model = Noisy(dropping());
    assert!(is_random(&model)?);
    assert_fails(is_random(&reloaded(&model)?), &["`eval()`", "`train()`"]);
    assert_fails(model.compile(&Tensor::symbolic([4])).map(drop), &["training mode"]);
    model.eval();
    model.submodule_mut::<Dropout>("0.1")?.train();
    assert!(!is_random(&model)?);
    model.0.set(-1, Linear::new(32, 3))?;
    assert_fails(is_random(&model), &["only some of its parts"]);
    Ok(())
}

#[test]
fn dropout_between_layers_that_were_unfrozen_is_on_in_a_run() -> Result<()> {
    let mut model = net(0);
    model.eval();
    model.freeze();
    model.unfreeze_matching("**.weight")?;
    let loss = |model: &Sequential, batch: &Batch| {
        assert!(model[3].is_training());
        score(model, batch)
    };
    Trainer::new(&mut model, Sgd::new(0.1), batches(8, 8), loss).quiet(true).fit().map(drop)
}

#[test]
fn a_callback_chooses_a_mode_before_it_predicts() -> Result<()> {
    let fit = |is_chosen: bool| {
        let (mut model, x) = (dropping(), Tensor::ones([8, 4])?);
        let data = InMemory::new([x.clone()]);
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), data, |model, x| {
            assert!(model.is_training());
            model.call(x)?.mean(..)
        });
        let predict = trainer.on_epoch(|run| {
            if is_chosen {
                run.model().eval();
            }
            run.model().call(&x).map(drop)
        });
        predict.epochs(2).quiet(true).fit()
    };
    assert_fails(fit(false), &["in this callback", "`eval()`"]);
    fit(true).map(drop)
}

#[test]
fn a_cell_without_a_mode_is_found_out_under_a_bare_forward() {
    #[derive(Cell)]
    struct Jitter;
    impl Forward for Jitter {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + f64::from(self.is_training())
        }
    }
    let model = Lambda::new(|x: &Tensor| Jitter.forward(x));
    assert_fails(model.call(&Tensor::scalar(0_f32)), &["is_training", "`Mode`"]);
    let asks_a_layer = Lambda::new(|x: &Tensor| x + f64::from(Relu.is_training()));
    assert!(asks_a_layer.call(&Tensor::scalar(0_f32)).is_ok());
}

#[test]
fn a_buffer_of_integers_takes_no_fractions() -> Result<()> {
    let count = Buffer::from_tensor(&Tensor::scalar(0_i64))?;
    count.update_with(|it| it + 1.0)?;
    assert_fails(count.update_with(|it| it * 0.9), &["fractions"]);
    assert_eq!(count.tensor()?.item::<i64>()?, 1);
    Ok(())
}
