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
    assert_fails(turn(&mut Vec::new(), 0), &["read 2 places", "hold 0"]);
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
