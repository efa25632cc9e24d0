//! Whole models, the sampler and the loop.

use layers_core::prelude::*;
use serde_json::json;

use super::llama::Llama;
use super::{CASES, assert_close, configs, llama_config, tiny};
use crate::common::{assert_fails, reloaded};

fn continued(model: &Llama, generation: Generation, count: usize) -> Result<Vec<Vec<u32>>> {
    let mut sequences = vec![Vec::new(); count];
    for token in generation.run_cached(model.caches(DType::F32), |it, caches| model.next_logits(it, caches)) {
        let token = token?;
        sequences[token.sequence].push(token.id);
    }
    Ok(sequences)
}

#[test]
fn llamas_give_the_logits_and_tokens_of_transformers() -> Result<()> {
    for variant in 0..configs().len() {
        let (model, expected) = (reloaded(&tiny(variant)?)?, &CASES[&format!("logits.{variant}")]);
        assert_close(&model.call(&CASES["ids"])?, expected);
        let plan = model.compile(&Tensor::symbolic(shape!["n", "t"]).to_dtype(DType::I64)?)?;
        assert_close(&plan.call(&CASES["ids"])?, expected);
        let greedy = continued(&model, Generation::new(vec![CASES["ids"].to_vec()?], 8), 1)?;
        assert_eq!(greedy[0], CASES[&format!("greedy.{variant}")].to_vec::<u32>()?);
        let uncached = Generation::new(vec![CASES["ids"].to_vec()?], 8).run(|it| it.ids.apply(&model));
        assert_eq!(uncached.map(|it| Ok(it?.id)).collect::<Result<Vec<_>>>()?, greedy[0]);
    }
    Ok(())
}

#[test]
fn a_padded_batch_continues_as_its_prompts_do_alone() -> Result<()> {
    let prompts = vec![vec![4, 9], (0..530).map(|at| at * at % 37).collect(), vec![7, 1, 30, 2, 2, 5]];
    for model in [tiny(0)?, tiny(4)?] {
        let first = continued(&model, Generation::new(prompts[..1].to_vec(), 3), 1)?.remove(0);
        let run = |prompts: &[Vec<u32>]| {
            continued(&model, Generation::new(prompts.to_vec(), 6).stop_at([first[2]]), prompts.len())
        };
        let alone = prompts.chunks(1).map(run).collect::<Result<Vec<_>>>()?.concat();
        assert!(alone[0].len() <= 2 && alone.iter().any(|it| it.len() > 2), "{alone:?}");
        assert_eq!(run(&prompts)?, alone);
    }
    Ok(())
}

#[test]
fn generation_refuses_what_it_cannot_continue() -> Result<()> {
    let model = tiny(0)?;
    let run = |generation| continued(&model, generation, 2);
    assert_fails(run(Generation::new(vec![vec![1], vec![]], 3)), &["prompt is empty"]);
    assert_fails(run(Generation::new(vec![vec![40]], 3)), &["40"]);
    assert_fails(run(Generation::new(vec![vec![1]], 3).cached(1)), &["hold 0 places, not 1"]);
    let turn = |caches: &mut Vec<KvCache>, cached| {
        let generation = Generation::new(vec![vec![1, 2]], 1).cached(cached);
        generation.run_cached(caches, |it, caches| model.next_logits(it, caches)).collect::<Result<Vec<_>>>()
    };
    for count in [0, 1, 9] {
        assert_fails(turn(&mut vec![KvCache::new(); count], 0), &["one cache for each layer"]);
    }
    let forgetful = Generation::new(vec![vec![1, 2]], 1).run_cached(Vec::new(), |it, _| it.ids.apply(&model));
    assert_fails(ids(forgetful), &["read 2 places", "hold 0"]);
    let mut caches = model.caches(DType::F32);
    turn(&mut caches, 0)?;
    assert_fails(turn(&mut caches, 0), &["cached(2)"]);
    assert_fails(turn(&mut caches, 2), &["left to read"]);
    assert_fails(run(Generation::new(vec![vec![1]], 3).sampler(Sampler::new().top_p(2.0))), &["top_p"]);
    let mut flat = Generation::new(vec![vec![1]], 3).run(|_| Tensor::zeros([5]));
    assert_fails(flat.next().expect("it has an error"), &["[1, vocabulary]", "[5]"]);
    assert!(flat.next().is_none());
    assert_fails(Sampler::new().sample(&Tensor::full([3], f64::NAN)?, &[]), &["NaN"]);
    assert_fails(Tensor::scalar(-1_i64).to_vec::<u32>(), &["-1", "u32"]);
    Ok(())
}

#[test]
fn the_sampler_gives_the_probabilities_of_transformers() -> Result<()> {
    let (logits, earlier) = (CASES["sampling.logits"].squeeze(0)?, CASES["ids"].to_vec::<u32>()?);
    let steps: [fn(Sampler) -> Sampler; 5] = [
        |it| it.repetition_penalty(1.3),
        |it| it.temperature(0.7),
        |it| it.top_k(25),
        |it| it.top_p(0.9),
        |it| it.min_p(0.15),
    ];
    let (mut sampler, mut dense) = (Sampler::new(), Vec::new());
    for (count, step) in steps.into_iter().enumerate() {
        (sampler, dense) = (step(sampler), vec![0.0; 40]);
        sampler
            .probabilities(&logits, &earlier)?
            .into_iter()
            .for_each(|(token, it)| dense[token as usize] = it);
        assert_close(&Tensor::from_vec(dense.clone(), [1, 40])?, &CASES[&format!("sampling.{count}")]);
    }
    let draws = |seed| {
        let mut sampler = sampler.clone().seed(seed);
        (0..2000).map(|_| sampler.sample(&logits, &earlier)).collect::<Result<Vec<_>>>()
    };
    let drawn = draws(1)?;
    assert!(drawn == draws(1)? && drawn != draws(2)?);
    for (token, expected) in (0..).zip(dense) {
        let share = drawn.iter().filter(|&&it| it == token).count() as f64 / 2000.0;
        assert!(
            (share - expected).abs() <= 4.0 * (expected / 2000.0).sqrt(),
            "{token}: {share} is not {expected}"
        );
    }
    Ok(())
}

#[test]
fn a_configuration_that_would_compute_something_else_is_refused() {
    let changes = [
        ("hidden_act", json!("gelu"), "hidden_act"),
        ("mlp_bias", json!(true), "mlp_bias"),
        ("model_type", json!("gemma"), "gemma"),
        ("rope_scaling", json!({ "rope_type": "dynamic", "factor": 2 }), "dynamic"),
        ("rope_scaling", json!({ "rope_type": "yarn", "factor": 2, "mscale": 1 }), "mscale"),
    ];
    for (key, value, named) in changes {
        let mut config = configs().remove(0);
        config[key] = value;
        assert_fails(llama_config::parse(&config), &[named]);
    }
}

fn ids(tokens: impl Iterator<Item = Result<layers_core::Token>>) -> Result<Vec<u32>> {
    tokens.map(|it| Ok(it?.id)).collect()
}

fn encoder() -> (Embedding, TransformerEncoder) {
    seed(1);
    let layer = TransformerEncoderLayer::new(8, 2).dim_feedforward(8).is_causal(true);
    (Embedding::new(8, 8), TransformerEncoder::new(layer, 2))
}

#[test]
fn a_model_that_would_read_the_padding_is_refused() -> Result<()> {
    let (words, mut stack) = encoder();
    stack.eval();
    let padded = || Generation::new(vec![vec![5, 6, 7], vec![0]], 3);
    let both = |hidden: fn(Tensor) -> Option<Tensor>| {
        let model = |batch: &TokenBatch, caches: &mut Vec<KvCache>| {
            let mask = hidden(batch.mask.as_ref().expect("it is padded").flatten(1, -1)?);
            let logits;
            let x = Masked::new(&batch.ids.apply(&words)?).key_padding_mask(mask.as_ref());
            (logits, *caches) = stack.call(&(x, caches.clone()))?;
            Ok(logits)
        };
        [ids(padded().run(|it| model(it, &mut Vec::new()))), ids(padded().run_cached(Vec::new(), model))]
    };
    let [whole, cached] = both(|it| it.logical_not().ok());
    assert_eq!(whole?, cached?);
    both(|_| None).into_iter().for_each(|it| assert_fails(it, &["reads the padding", "batch.mask"]));
    both(Some).into_iter().for_each(|it| assert_fails(it, &["see only the padding"]));
    both(|it| it.to_dtype(DType::F32).ok()).into_iter().for_each(|it| assert_fails(it, &["as bool"]));

    let causal_alone = padded().run_cached(vec![KvCache::new()], |it, caches| {
        let (x, time) = (it.ids.apply(&words)?.unsqueeze(1)?, it.ids.dim(1)?);
        let mask = Tensor::full([time, time], f64::NEG_INFINITY)?.triu(1)?;
        let y;
        (y, caches[0]) = caches[0].attend(&x, &x, &x, AttentionOptions::new().attn_mask(Some(&mask)))?;
        y.squeeze(1)
    });
    assert_fails(ids(causal_alone), &["reads the padding"]);

    let recurrent = Gru::new(8, 8);
    assert_fails(ids(padded().run(|it| it.ids.apply(&words)?.apply(&recurrent))), &["reads the padding"]);
    assert_eq!(ids(padded().run(|it| it.ids.apply(&words)))?.len(), 6);
    assert_eq!(ids(padded().run(|_| Tensor::randn([2, 8])))?.len(), 6);
    Ok(())
}

#[test]
fn logits_must_have_the_vocabulary_last() -> Result<()> {
    let (words, from) = (encoder().0, |length| Generation::new(vec![vec![1; length]], 9));
    for length in [1, 3, 8, 12] {
        let transposed = from(length).run(|it| it.ids.apply(&words)?.transpose(1, 2));
        assert_fails(ids(transposed), &["[1, time, vocabulary]"]);
        let cropped = from(length).run(|it| index!(it.ids[:, -4:])?.apply(&words));
        assert_eq!(ids(cropped)?, ids(from(length).run(|it| it.ids.apply(&words)))?);
    }
    Ok(())
}

#[test]
fn dropout_while_generating_must_be_chosen() -> Result<()> {
    let (words, mut stack) = encoder();
    let run = |stack: &TransformerEncoder| {
        ids(Generation::new(vec![vec![5, 6]], 4).run(|it| it.ids.apply(&words)?.apply(stack)))
    };
    assert_fails(run(&stack), &["training mode", "eval()"]);
    stack.call(&Tensor::ones([1, 2, 8])?)?;
    stack.train();
    run(&stack)?;
    stack.eval();
    assert_eq!(run(&stack)?, run(&stack)?);
    Ok(())
}

/// Attention over `turn(x)`, where `x` is the tokens' embedding plus `added`.
fn one_layer(
    batch: &TokenBatch,
    cache: &mut KvCache,
    added: Option<Tensor>,
    turn: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = (batch.ids.apply(&table())? + added.unwrap_or(Tensor::zeros([8])?))?.unsqueeze(1)?;
    let options = AttentionOptions::new().is_causal(true).attn_mask(batch.mask.as_ref());
    let y;
    (y, *cache) = cache.attend(&turn(&x)?, &turn(&x)?, &x, options)?;
    y.squeeze(1)?
        .apply(&LayerNorm::new(8))?
        .matmul(&table().weight().tensor()?.narrow(0, 0, 20)?.transpose(0, 1)?)
}

fn table() -> Embedding {
    seed(2);
    Embedding::new(600, 8)
}

type Step<'a> = &'a dyn Fn(&TokenBatch, &mut KvCache) -> Result<Tensor>;

/// Under `run` and `run_cached`, for a prompt alone and then for the same one padded.
fn four_ways(step: Step<'_>) -> [Result<Vec<u32>>; 4] {
    [(0, false), (0, true), (1, false), (1, true)].map(|(longer, is_cached)| {
        let generation = Generation::new([vec![4], vec![1, 2, 3]][..=longer].to_vec(), 4);
        let tokens: Result<Vec<_>> = if is_cached {
            generation.run_cached(vec![KvCache::new()], |it, caches| step(it, &mut caches[0])).collect()
        } else {
            generation.run(|it| step(it, &mut KvCache::new())).collect()
        };
        Ok(tokens?.iter().filter(|it| it.sequence == 0).map(|it| it.id).collect())
    })
}

#[test]
fn positions_from_0_are_refused_just_where_they_are_wrong() -> Result<()> {
    let learned = |it: &TokenBatch, cache: &mut KvCache, at: Tensor| {
        one_layer(it, cache, Some(at.apply(&table())?), |x| Ok(x.clone()))
    };
    let (rotary, count) = (RotaryEmbedding::new(8), |it: &TokenBatch| Tensor::arange(it.ids.dim(1)?));
    let check = |right: Step<'_>, step: Step<'_>, works: [bool; 4]| -> Result<()> {
        let [expected, ..] = four_ways(right);
        let expected = expected?;
        for (found, works) in four_ways(step).into_iter().zip(works) {
            if works {
                assert_eq!(found?, expected);
            } else {
                assert_fails(found, &["counts positions from 0", "batch.positions"]);
            }
        }
        Ok(())
    };
    let (always, only_whole) = ([true; 4], [true, false, false, false]);

    let right: Step<'_> = &|it, cache| learned(it, cache, it.positions.clone());
    check(right, right, always)?;
    check(right, &|it, cache| learned(it, cache, count(it)?), only_whole)?;
    check(
        right,
        &|it, cache| learned(it, cache, count(it)?.unsqueeze(0)?.expand(it.ids.shape())?),
        only_whole,
    )?;
    check(
        right,
        &|it, cache| learned(it, cache, (count(it)? + cache.position())?),
        [true, true, false, false],
    )?;
    let from = |it: &TokenBatch, start: Dim| Tensor::arange(64)?.narrow(0, start, it.ids.dim(1)?);
    check(right, &|it, cache| learned(it, cache, from(it, 0.into())?), only_whole)?;
    check(right, &|it, cache| learned(it, cache, from(it, cache.position())?), [true, true, false, false])?;

    let right: Step<'_> =
        &|it, cache| one_layer(it, cache, None, |x| rotary.call(&(x.clone(), it.positions.clone())));
    check(right, right, always)?;
    check(right, &|it, cache| one_layer(it, cache, None, |x| x.apply(&rotary)), [true, false, true, false])?;
    let from_cache: Step<'_> = &|it, cache| {
        let start = cache.position();
        one_layer(it, cache, None, |x| rotary.call(&(x.clone(), start)))
    };
    check(right, from_cache, always)?;

    // An encoder counts from 0 at every step, and its source may be as long as the tokens.
    for length in [1, 3] {
        let attending: Step<'_> = &|it, cache| {
            let memory = Tensor::arange(length)?.apply(&table())?.apply(&rotary)?;
            let read = it.ids.apply(&table())?.scaled_dot_product_attention(
                &memory,
                &memory,
                AttentionOptions::new(),
            )?;
            one_layer(it, cache, Some((read + memory.mean(0)?)?), |x| Ok(x.clone()))
        };
        check(attending, attending, always)?;
    }

    let mut read = 0;
    let counting = Generation::new(vec![vec![4]], 4).run_cached(vec![KvCache::new()], |it, caches| {
        let at = (count(it)? + read)?;
        read += 1;
        learned(it, &mut caches[0], at)
    });
    let whole = Generation::new(vec![vec![4]], 4).run(|it| learned(it, &mut KvCache::new(), count(it)?));
    assert_eq!(ids(counting)?, ids(whole)?);

    let long = Generation::new(vec![vec![4; 300]], 1);
    let chunked = long.run_cached(vec![KvCache::new()], |it, caches| learned(it, &mut caches[0], count(it)?));
    assert_fails(ids(chunked), &["follow cached ones"]);
    Ok(())
}

#[test]
fn caches_go_on_only_from_the_tokens_that_they_hold() -> Result<()> {
    let model = tiny(0)?;
    let turn = |caches: &mut Vec<KvCache>, prompts: &[&[u32]], cached| {
        let generation = Generation::new(prompts.iter().map(|it| it.to_vec()).collect(), 3).cached(cached);
        ids(generation.run_cached(caches, |it, caches| model.next_logits(it, caches)))
    };
    let cut =
        |caches: &[KvCache], to: usize| caches.iter().map(|it| it.truncate(to)).collect::<Result<Vec<_>>>();
    let new = || model.caches(DType::F32);
    let mut caches = new();
    let reply = turn(&mut caches, &[&[1, 2, 3]], 0)?;
    let next = [1, 2, 3, reply[0], reply[1], reply[2], 9];
    assert_eq!(turn(&mut caches.clone(), &[&next], 5)?, turn(&mut new(), &[&next], 0)?);
    let other = [1, 2, 8, 8, 8, 8];
    assert_fails(turn(&mut caches, &[&other], 5), &["only 2 of the 5", "truncate(2)", "cached(2)"]);
    assert_fails(turn(&mut cut(&caches, 3)?, &[&other], 3), &["only 2 of the 3"]);
    assert_eq!(turn(&mut cut(&caches, 2)?, &[&other], 2)?, turn(&mut new(), &[&other], 0)?);

    // What is added by hand takes the place of what was cut.
    let mut by_hand = cut(&caches, 0)?;
    model.next_logits(&TokenBatch::new(&Tensor::from_vec(other[..3].to_vec(), [1, 3])?)?, &mut by_hand)?;
    assert_eq!(turn(&mut by_hand, &[&other], 3)?, turn(&mut new(), &[&other], 0)?);

    let mut padded = new();
    turn(&mut padded, &[&[1, 2, 3], &[4, 4]], 0)?;
    assert_fails(turn(&mut cut(&padded, 3)?, &[&[1, 2, 3, 5], &[4, 4, 4, 5]], 3), &["only 0 of the 3"]);
    let shorter = |cache: &KvCache| cache.reorder(&Tensor::from_vec(vec![1_i64, 1], [2])?);
    let fanned = || cut(&padded, 3)?.iter().map(shorter).collect::<Result<Vec<_>>>();
    assert_fails(turn(&mut fanned()?, &[&[4, 4, 5, 6], &[4, 4, 5, 7]], 3), &["only 0 of the 3"]);
    let aligned: [&[u32]; 2] = [&[1, 2, 3, 5], &[4, 4, 5]];
    assert_eq!(turn(&mut cut(&padded, 3)?, &aligned, 3)?, turn(&mut new(), &aligned, 0)?);
    Ok(())
}

#[test]
fn a_built_in_stack_shows_a_wrong_count_and_takes_no_fewer_caches_than_layers() -> Result<()> {
    let ((words, mut stack), places) = (encoder(), table());
    stack.eval();
    let run = |caches: Vec<KvCache>, at: fn(&TokenBatch) -> Result<Tensor>| {
        ids(Generation::new(vec![vec![5, 6]], 3).run_cached(caches, |it, caches| {
            let x = (it.ids.apply(&words)? + at(it)?.apply(&places)?)?;
            let (logits, longer) = stack.call(&(Masked::new(&x), caches.clone()))?;
            *caches = longer;
            Ok(logits)
        }))
    };
    assert_eq!(run(Vec::new(), |it| Ok(it.positions.clone()))?.len(), 3);
    assert_fails(run(Vec::new(), |it| Tensor::arange(it.ids.dim(1)?)), &["counts positions from 0"]);
    assert_fails(run(vec![KvCache::new()], |it| Ok(it.positions.clone())), &["one for each layer"]);
    Ok(())
}
