//! Several ranks compute what one process does.

use layers_core::data::from_generator;
use layers_core::num_threads;
use layers_core::prelude::*;

use crate::job::Job;
use crate::{assert_near, batches, is_shared, numbers, parameters, plain, score};

#[test]
fn ranks_follow_one_process_with_a_larger_batch() -> Result<()> {
    let job = Job::new(|world, _, _| {
        // Even shards; a short batch on the last rank; ranks with no last batch; ranks with no batch at all.
        for (samples, accumulate) in [(192, 1), (170, 1), (135, 1), (20, 1), (330, 2)] {
            let train = |model: &mut Sequential, batch: usize, world: Option<&World>| {
                // Unlike Adam, SGD shows a gradient of the wrong scale.
                let trainer =
                    Trainer::new(model, Sgd::new(0.3).momentum(0.9), batches(samples, batch), score);
                let trainer = trainer.validation(batches(samples / 3, batch)).accumulate(accumulate);
                let trainer = trainer.clip_norm(0.2).epochs(3).log_every(1).quiet(true);
                let history =
                    if let Some(world) = world { trainer.distributed(world) } else { trainer }.fit()?;
                let records = history.epochs().iter().chain(history.steps());
                Result::<Vec<f64>>::Ok(records.flat_map(|it| it.iter().map(|(_, score)| score)).collect())
            };
            let (mut alone, mut together) = (plain(8, 0), plain(8, world.rank()));
            let expected = train(&mut alone, 32 * world.size(), None)?;
            assert_near(&train(&mut together, 32, Some(world))?, &expected, 1e-5);
            assert_near(&parameters(&together)?, &parameters(&alone)?, 1e-5);
        }
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    job.run(3, "")?.succeeds();
    job.run_without_mpirun("")?.succeeds();
    Ok(())
}

#[test]
fn ranks_keep_the_divisor_of_a_mean() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let weighted = CrossEntropyLoss::new().weight(&Tensor::from_vec(vec![1_f32, 9.0, 3.0], [3])?)?;
        // With one sample for each rank, some have nothing to score.
        let ignoring = CrossEntropyLoss::new().ignore_index(0);
        for (loss, size) in [(&weighted, 4), (&ignoring, 1), (&CrossEntropyLoss::new().reduction("sum"), 4)] {
            let loss = |model: &Sequential, (x, y): &crate::Batch| {
                let loss = loss.call(&(model.call(x)?, y.clone()))?;
                // To maximize it makes an early epoch the best.
                Ok(Scores::new(loss.clone()).metric("misfit", loss))
            };
            let train = |size: usize, world: Option<&World>| {
                let mut model = plain(8, 0);
                let trainer = Trainer::new(&mut model, Sgd::new(0.1), batches(22, size), loss);
                let trainer =
                    trainer.validation(batches(9, size)).epochs(4).early_stopping(9).maximize("val_misfit");
                let history = if let Some(world) = world { trainer.distributed(world) } else { trainer }
                    .quiet(true)
                    .fit()?;
                Result::<_>::Ok([parameters(&model)?, vec![history.epochs()[3]["val_loss"]]].concat())
            };
            assert_near(&train(size, Some(world))?, &train(2 * size, None)?, 1e-5);
        }

        let model = plain(8, 0);
        let gradients = |(x, y): crate::Batch| {
            Result::<_>::Ok(model.value_and_grad(|model| weighted.call(&(model.call(&x)?, y)))?.1)
        };
        let mut own = gradients(batches(8, 4).shard(2, world.rank()).next()?.unwrap())?;
        world.average(&model, &mut own, 4)?;
        let [own, whole] = [own, gradients(batches(8, 8).next()?.unwrap())?]
            .map(|it| numbers(it.iter().map(|(_, gradient)| Ok(gradient.clone()))));
        assert_near(&own?, &whole?, 1e-6);
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn a_loop_by_hand_follows_one_process_on_a_stream() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let (mut alone, mut model) = (plain(8, 0), plain(8, world.rank()));
        let history = Trainer::new(&mut alone, Sgd::new(0.3), batches(135, 64), score).log_every(1).fit()?;

        world.broadcast(&mut model)?;
        let mut own = batches(135, 32).filter(|_| true).shard(world.size(), world.rank());
        let (mut optimizer, mut losses) = (Sgd::new(0.3), Vec::new());
        while world.any(!own.drained())? {
            let (mut loss, mut gradients, mut count) = (f64::NAN, Gradients::default(), 0);
            if let Some((x, y)) = own.next()? {
                let found = model.value_and_grad(|model| cross_entropy(&model.call(&x)?, &y))?;
                (loss, gradients, count) = (found.0.item()?, found.1, x.sizes()?[0]);
            }
            world.average(&model, &mut gradients, count)?;
            optimizer.step(&mut model, &gradients)?;
            losses.push(world.mean(loss, count)?);
        }
        assert_near(&losses, &history.steps().iter().map(|it| it["loss"]).collect::<Vec<_>>(), 1e-5);
        assert_near(&parameters(&model)?, &parameters(&alone)?, 1e-5);
        let expected = evaluate(&mut alone, &batches(70, 70), score)?["loss"];
        assert_near(&[world.evaluate(&mut model, &batches(70, 32), score)?["loss"]], &[expected], 1e-5);
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn averages_any_dtype_over_several_buckets_and_unused_parameters() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let layer = |inputs, outputs, dtype| {
            let mut layer = Linear::new(inputs, outputs).bias(false);
            layer.set_dtype(dtype).map(|()| layer)
        };
        let mut model = vec![
            layer(1100, 1000, DType::F32)?,
            layer(2, 2, DType::F64)?,
            layer(2, 2, DType::BF16)?,
            layer(2, 2, DType::F32)?,
            layer(2, 2, DType::F32)?,
        ];
        world.broadcast(&mut model)?;
        // Rank 0 has 3 samples, with gradients of 4 for three layers. Rank 1 has one, with 8 for four layers.
        let (count, slope, used) = [(3, 4.0, 3), (1, 8.0, 4)][world.rank()];
        let (_, mut gradients) = model.value_and_grad_allow_unused(|model| {
            model.named_parameters().values().take(used).try_fold(Tensor::scalar(0_f32), |sum, weight| {
                sum + (weight.tensor()?.sum(..)?.to_dtype(DType::F32)? * slope)?
            })
        })?;
        world.average(&model, &mut gradients, count)?;
        assert_eq!(gradients.len(), 4);
        for ((path, weight), expected) in model.named_parameters().iter().zip([5.0, 5.0, 5.0, 2.0]) {
            let (gradient, weight) = (&gradients[path.as_str()], weight.tensor()?);
            assert_eq!((gradient.shape(), gradient.dtype()), (weight.shape(), weight.dtype()));
            assert!(numbers([Ok(gradient.clone())])?.iter().all(|&it| it == expected), "{path}");
        }
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn ranks_share_weights_and_cores_but_not_random_numbers() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let cores = std::thread::available_parallelism()?.get();
        assert_eq!((num_threads(), world.local_rank()), ((cores / 2).max(1), world.rank()));
        assert!(World::init().unwrap_err().to_string().contains("only once"));

        seed(0);
        let mut dropout = Dropout::new(0.5);
        world.broadcast(&mut dropout)?;
        let mask = dropout.call(&Tensor::ones([64])?)?;
        assert!(!is_shared(world, (mask * Tensor::arange(64)?.to_dtype(DType::F32)?)?.sum(..)?.item()?)?);
        assert!(!is_shared(world, Tensor::rand([1])?.item()?)?);

        let mut model = sequential![Linear::new(4, 3), BatchNorm1d::new(3)];
        Trainer::new(&mut model, AdamW::new(0.1), batches(80, 16), score).distributed(world).fit()?;
        let buffers = numbers(model.named_buffers().values().map(|buffer| buffer.tensor()))?;
        assert!(buffers[0] != 0.0 && buffers[6] == 3.0, "{buffers:?}");
        for value in buffers.into_iter().chain(parameters(&model)?) {
            assert!(is_shared(world, value)?);
        }
        Ok(())
    })?;
    let printed = job.run(2, "")?.succeeds().printed;
    assert_eq!(printed.matches("epoch 1/1").count(), 1, "{printed}");
    Ok(())
}

#[test]
fn ranks_stop_together() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let mut model = plain(8, 0);
        let stop_on_rank_1 = |run: &mut layers_core::train::Run<'_, Sequential>| {
            if world.rank() == 1 && run.record().step() == 4 {
                run.stop();
            }
            Ok(())
        };
        for by_step in [true, false] {
            let mut optimizer = Sgd::new(0.1);
            let trainer = Trainer::new(&mut model, &mut optimizer, batches(64, 16), score).epochs(9);
            let trainer =
                if by_step { trainer.on_step(stop_on_rank_1) } else { trainer.on_epoch(stop_on_rank_1) };
            trainer.distributed(world).fit()?;
            assert_eq!(optimizer.step_count(), 4);
        }

        let trainer =
            Trainer::new(&mut model, Sgd::new(0.0), batches(64, 16), score).validation(batches(40, 8));
        assert_eq!(trainer.epochs(9).early_stopping(2).distributed(world).fit()?.epochs().len(), 3);

        let factor = if world.rank() == 1 { f64::NAN } else { 1.0 };
        let loss = |model: &Sequential, (x, y): &crate::Batch| cross_entropy(&model.call(x)?, y)? * factor;
        let error = Trainer::new(&mut model, Sgd::new(0.1), batches(64, 16), loss).distributed(world).fit();
        assert!(error.unwrap_err().to_string().contains("the loss is NaN"));
        assert!(parameters(&model)?.iter().all(|it| it.is_finite()));
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn metrics_parts_and_averages_follow_one_process() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let loss = |model: &Sequential, (x, y): &crate::Batch| {
            let logits = model.call(x)?;
            Ok(Scores::new(cross_entropy(&logits, y)?)
                .metric("f1", f1_score(&logits, y, "macro")?)
                .metric("auroc", auroc(&logits, y)?))
        };
        let train = |size: usize, world: Option<&World>| {
            // So wide that its gradients take several buckets.
            seed(0);
            let mut model =
                sequential![Linear::new(4, 1100), Tanh, Linear::new(1100, 1000), Linear::new(1000, 3)];
            let trainer = Trainer::new(&mut model, Sgd::new(0.01), batches(20, size), loss)
                .then_train("0", Sgd::new(0.1), |model, (x, _)| model.call(x)?.square()?.mean(..))
                .ema(Ema::new(0.5))
                .validation(batches(9, size))
                .quiet(true);
            let history = if let Some(world) = world { trainer.distributed(world) } else { trainer }.fit()?;
            Result::<_>::Ok(
                [parameters(&model)?, history.epochs()[0].iter().map(|it| it.1).collect()].concat(),
            )
        };
        assert_near(&train(4, Some(world))?, &train(8, None)?, 1e-5);

        let labels = Tensor::from_vec(vec![1, world.rank() as i64], [2])?;
        let mut total = Metric::default();
        world
            .all_gather(&recall(&labels.ones_like()?, &labels, "micro")?)?
            .into_iter()
            .try_for_each(|it| total.add(it))?;
        assert_eq!(total.value(), 0.75);
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn sums_scaled_losses_lent_data_and_idle_ranks_follow_one_process() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let (model, mut scaler) = (plain(8, 0), GradScaler::new());
        let gradients = |data: &mut Pipeline<crate::Batch>, scaler: Option<&GradScaler>| {
            let mut sum = Gradients::default();
            for batch in data.epoch() {
                let batch = batch?;
                let (_, one) = model.value_and_grad(|model| {
                    let logits = model.call(&batch.0)?;
                    match scaler {
                        Some(scaler) => scaler.scale(&cross_entropy(&logits, &batch.1)?),
                        None => CrossEntropyLoss::new().reduction("sum").call(&(logits, batch.1.clone())),
                    }
                })?;
                sum.accumulate(&one)?;
            }
            Result::<_>::Ok(sum)
        };
        let flat = |it: &Gradients| numbers(it.iter().map(|(_, it)| Ok(it.clone())));
        let own = |size| batches(16, size).shard(2, world.rank());
        let mut whole = gradients(&mut batches(16, 16), None)?;
        for size in [8, 4] {
            let mut sum = gradients(&mut own(size), None)?;
            world.average(&model, &mut sum, 8)?;
            assert_near(&flat(&sum)?, &flat(&whole)?, 1e-5);
        }
        whole.scale(1.0 / 16.0)?;
        let (mut divided, mut scaled) =
            (gradients(&mut own(8), None)?, gradients(&mut own(8), Some(&scaler))?);
        divided.scale(1.0 / 8.0)?;
        [&mut divided, &mut scaled].into_iter().try_for_each(|it| world.average(&model, it, 8))?;
        assert!(scaler.unscale(&mut scaled)?);
        assert_near(&flat(&divided)?, &flat(&whole)?, 1e-5);
        assert_near(&flat(&scaled)?, &flat(&whole)?, 1e-5);

        // With batches of 16, rank 1 has none to build the model with.
        for size in [4, 16] {
            let lazy = || {
                seed(0);
                sequential![Linear::lazy(3)]
            };
            let (mut alone, mut shared, mut data) = (lazy(), lazy(), batches(16, size));
            Trainer::new(&mut alone, Sgd::new(0.3), batches(16, 2 * size), score)
                .epochs(3)
                .quiet(true)
                .fit()?;
            for _ in 0..3 {
                Trainer::new(&mut shared, Sgd::new(0.3), &mut data, score)
                    .distributed(world)
                    .quiet(true)
                    .fit()?;
            }
            assert_near(&parameters(&shared)?, &parameters(&alone)?, 1e-5);
        }
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn a_stream_in_random_order_is_dealt_out_once() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let ids = from_generator(|_| {
            let order = Tensor::randperm(100)?.to_vec::<i64>()?;
            Ok(order.into_iter().map(|id| Tensor::full([1], id as f64)))
        });
        let (mut model, mut seen) = (Linear::new(1, 1), Vec::new());
        let trainer = Trainer::new(&mut model, Sgd::new(0.0), ids.batch(8).collate(), |model, x| {
            seen.extend(x.to_dtype(DType::I64)?.to_vec::<i64>()?);
            model.call(x)?.mean(..)
        });
        trainer.epochs(2).on_epoch(|run| world.broadcast(run.model())).distributed(world).fit()?;
        let mut all = world.all_gather(&seen)?.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter((0..200).map(|it| it / 2)));
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn average_adds_up_sums_and_takes_each_buffer_from_a_rank_that_changed_it() -> Result<()> {
    let job = Job::new(|world, _, _| {
        let (mut model, x) = (Linear::new(1, 1), Tensor::ones([6, 1])?);
        model.named_parameters().values().for_each(|it| it.fill(Init::zeros()));
        let sum = |model: &Linear| MseLoss::new().reduction("sum").call(&(model.call(&x)?, x.clone()));
        let of_bias = |model: &Linear, mut gradients| {
            world.average(model, &mut gradients, 6)?;
            gradients["bias"].item::<f32>()
        };
        let two_sums = |it: &Linear| (-&sum(it)?)? - sum(it)?;
        assert_eq!(of_bias(&model, model.value_and_grad(two_sums)?.1)?, 48.0);
        let mean_and_penalty = |it: &Linear| {
            let penalty =
                MseLoss::new().reduction("sum").call(&(it.weight().tensor()?, Tensor::ones([1, 1])?))?;
            mse_loss(&it.call(&x)?, &x)? + penalty
        };
        assert_near(&[of_bias(&model, model.value_and_grad(mean_and_penalty)?.1)?.into()], &[-2.0], 1e-6);
        assert_eq!(of_bias(&model, model.value_and_grad(|it| sum(it)? / 2)?.1)?, -6.0);
        let mut scaler = GradScaler::new();
        let mut scaled = model.value_and_grad(|it| scaler.scale(&sum(it)?))?.1;
        scaler.unscale(&mut scaled)?;
        assert_eq!(of_bias(&model, scaled)?, -24.0);
        let penalised = |it: &Linear| sum(it)? + it.weight().tensor()?.square()?.sum(..)?;
        let error = of_bias(&model, model.value_and_grad(penalised)?.1).unwrap_err();
        assert!(error.to_string().contains("all of it by `count`"), "{error}");
        assert_eq!(of_bias(&model, model.value_and_grad(|it| penalised(it)? / 6)?.1)?, -2.0);

        seed(world.rank() as u64);
        model.reset_parameters();
        let error = of_bias(&model, model.value_and_grad(sum)?.1).unwrap_err();
        assert!(error.to_string().contains("after drawing new weights"), "{error}");

        let mut heads = vec![BatchNorm1d::new(1), BatchNorm1d::new(1)];
        world.broadcast(&mut heads)?;
        let mut gradients = heads.value_and_grad_allow_unused(|it| it[world.rank()].call(&x)?.mean(..))?.1;
        world.average(&heads, &mut gradients, 6)?;
        let state = heads.state_dict()?;
        assert_near(
            &numbers([0, 1].map(|at| Ok(state[&format!("{at}.running_mean")].clone())))?,
            &[0.1; 2],
            1e-6,
        );
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}
