//! The public checkpoints against what PyTorch computes with them, which `tools/pretrained.py` wrote
//! to `reference.json`. These tests download 760 MB, and print the differences that they find.

#[path = "../../examples/models/bert.rs"]
mod bert;
#[path = "../../examples/pretrained/files.rs"]
mod files;
#[path = "../../examples/models/gpt2.rs"]
mod gpt2;
#[path = "../../examples/models/llama.rs"]
mod llama;
#[path = "../../examples/models/llama_config.rs"]
mod llama_config;
#[path = "../../examples/models/resnet.rs"]
mod resnet;
#[path = "../../examples/pretrained/template.rs"]
mod template;
#[path = "../../examples/pretrained/text.rs"]
mod text;

mod onnx;

use std::collections::BTreeMap;

use layers_core::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const OUTPUTS: f64 = 1e-4;
const LOSSES: f64 = 1e-4;
/// PyTorch's own `f32` and `f64` differ by up to 5e-4.
const GRADIENT_NORMS: f64 = 5e-3;

fn reference<T: DeserializeOwned>(pointer: &str) -> T {
    let all: Value = serde_json::from_str(include_str!("reference.json")).unwrap();
    serde_json::from_value(all.pointer(pointer).expect(pointer).clone()).unwrap()
}

fn assert_within(what: &str, differences: impl IntoIterator<Item = f64>, tolerance: f64) {
    let largest = differences.into_iter().map(f64::abs).max_by(f64::total_cmp).expect("something to compare");
    println!("{what}: {largest:.1e}");
    assert!(largest <= tolerance, "{what} differ by {largest}, which is more than {tolerance}");
}

fn assert_outputs(what: &str, ours: &Tensor, theirs: Vec<f64>) -> Result<()> {
    let ours = ours.to_dtype(DType::F64)?.to_vec::<f64>()?;
    assert_eq!(ours.len(), theirs.len());
    assert_within(what, ours.iter().zip(theirs).map(|(a, b)| a - b), OUTPUTS);
    Ok(())
}

fn assert_training(
    name: &str,
    (loss, gradients): (Tensor, Gradients),
    expected: f64,
    norms: &str,
) -> Result<()> {
    assert_within(&format!("{name}, losses"), [loss.item::<f64>()? / expected - 1.0], LOSSES);
    let norms: BTreeMap<String, f64> = reference(norms);
    assert_eq!(gradients.len(), norms.len());
    let difference = |(key, norm): (String, f64)| {
        let gradient = gradients[key.trim_start_matches("transformer.")].to_dtype(DType::F64)?;
        Ok(gradient.square()?.sum(..)?.item::<f64>()?.sqrt() / norm - 1.0)
    };
    let differences = norms.into_iter().map(difference).collect::<Result<Vec<_>>>()?;
    assert_within(&format!("{name}, gradient norms"), differences, GRADIENT_NORMS);
    Ok(())
}

/// The generator's input.
fn wave(sizes: [usize; 4]) -> Result<Tensor> {
    let element = |i: usize| ((i as u64).pow(2) % 1009) as f64;
    Tensor::from_vec((0..sizes.iter().product()).map(|i| element(i).sin() as f32).collect(), sizes)
}

#[test]
fn resnet18_gives_pytorchs_logits_loss_and_gradients() -> Result<()> {
    let mut model = resnet::resnet18(1000)?;
    model.load_weights(Hub::new(reference::<String>("/resnet18/model")).weights()?)?;
    model.eval();
    assert_outputs(
        "ResNet-18, logits",
        &wave([1, 3, 224, 224])?.apply(&model)?,
        reference("/resnet18/eval/logits"),
    )?;
    assert_eq!(model.call(&Tensor::symbolic(shape!["n", 3, "h", "w"]))?.shape(), shape!["n", 1000]);

    model.train();
    let labels = Tensor::from_vec::<i64>(reference("/resnet18/train/labels"), [4])?;
    let step = model.value_and_grad(|model| cross_entropy(&wave([4, 3, 65, 97])?.apply(model)?, &labels))?;
    assert_training("ResNet-18", step, reference("/resnet18/train/loss"), "/resnet18/train/grad_norms")
}

#[test]
fn minilm_gives_pytorchs_embeddings() -> Result<()> {
    let name: String = reference("/minilm/model");
    let mut model = bert::Bert::new(&files::config(&name, &json!({}))?);
    model.load_weights_with(Hub::new(&name).weights()?, &bert::Bert::load_options())?;
    model.eval();
    let (ids, mask) = text::encode(&text::tokenizer(&name)?, &reference::<Vec<String>>("/minilm/texts"))?;
    assert_eq!(ids.to_vec::<i64>()?, reference::<Vec<Vec<i64>>>("/minilm/input_ids").concat());
    assert_eq!(mask.to_vec::<i64>()?, reference::<Vec<Vec<i64>>>("/minilm/attention_mask").concat());
    let expected = reference::<Vec<Vec<f64>>>("/minilm/mean_pooled_normalized").concat();
    assert_outputs("MiniLM, embeddings", &model.embed(&ids, &mask)?, expected)?;

    let unknown = Tensor::symbolic(shape!["n", "t"]).to_dtype(DType::I64)?;
    assert_eq!(model.call(&(unknown.clone(), unknown.clone(), unknown))?.shape(), shape!["n", "t", 384]);
    Ok(())
}

#[test]
fn distilgpt2_gives_pytorchs_tokens_loss_and_gradients() -> Result<()> {
    let name: String = reference("/distilgpt2/model");
    let config: gpt2::Config = files::config(&name, &json!({}))?;
    let mut model = gpt2::Gpt2::new(&config);
    model.load_weights_with(Hub::new(&name).weights()?, &gpt2::Gpt2::load_options())?;
    model.eval();
    let (ids, _) = text::encode(&text::tokenizer(&name)?, &[reference("/distilgpt2/prompt")])?;
    assert_eq!(ids.to_vec::<i64>()?, reference::<Vec<i64>>("/distilgpt2/input_ids"));
    let greedy = model.generate(Generation::new(vec![ids.to_vec()?], 20)).collect::<Result<Vec<_>>>()?;
    assert_eq!(greedy, reference::<Vec<u32>>("/distilgpt2/greedy_20"));

    let past = Tensor::symbolic(shape!["n", 12, "past", 64]);
    let unknown = Tensor::symbolic(shape!["n", "t"]).to_dtype(DType::I64)?;
    let (logits, _) = model.call(&(unknown, vec![KvCache::from_tensors(&past, &past); 6]))?;
    assert_eq!(logits.shape(), shape!["n", "t", 50257]);

    let step = model.value_and_grad(|model| model.loss(&ids))?;
    assert_training(
        "distilgpt2",
        step,
        reference("/distilgpt2/next_token_loss_eval_mode"),
        "/distilgpt2/grad_norms",
    )
}

#[test]
fn smollm2_gives_the_prompt_logits_and_tokens_of_transformers() -> Result<()> {
    let name: String = reference("/smollm2/model");
    let (hub, tokenizer) = (Hub::new(&name), text::tokenizer(&name)?);
    let template = template::Template::of(&hub, &tokenizer)?;
    let message = template::Message { role: "user", content: reference("/smollm2/message") };
    let prompt = template.prompt(&[message], &tokenizer)?;
    assert_eq!(prompt, reference::<Vec<u32>>("/smollm2/input_ids"));

    let (config, _) = llama_config::parse(&files::read_json(&hub.file(files::CONFIG)?)?)?;
    for options in [LoadOptions::new().convert_dtype(true), LoadOptions::new().keep_dtype(true)] {
        let mut model = llama::Llama::new(&config)?;
        model.load_weights_with(hub.weights()?, &options)?;
        let logits = model.call(&Tensor::from_vec(prompt.clone(), [1, prompt.len()])?)?;
        let expected = reference("/smollm2/every_97th_of_the_last_logits");
        assert_outputs("SmolLM2, logits", &index!(logits[0, -1, ::97])?, expected)?;

        let generation = Generation::new(vec![prompt.clone()], 30).stop_at(template.stops.clone());
        let tokens =
            generation.run_cached(model.caches(DType::F32), |it, caches| model.next_logits(it, caches));
        let greedy = tokens.map(|it| Ok(it?.id)).collect::<Result<Vec<_>>>()?;
        assert_eq!(greedy, reference::<Vec<u32>>("/smollm2/greedy_30"));
    }
    Ok(())
}
