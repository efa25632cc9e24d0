//! Exports the three models, for `.ci/checks/pretrained.sh` to run in ONNX Runtime.

#[expect(dead_code, reason = "the graphs are only written here")]
#[path = "../main/onnx_support.rs"]
mod support;

use layers_core::prelude::*;
use serde_json::json;
use support::export_with_runs;

use crate::{bert, files, gpt2, reference, resnet, text, wave};

fn any_tokens() -> Result<Tensor> {
    Tensor::symbolic(shape!["batch", "time"]).to_dtype(DType::I64)
}

fn encode(model: &str, texts: &[&str]) -> Result<(Tensor, Tensor)> {
    text::encode(&text::tokenizer(model)?, &texts.iter().map(|&it| it.into()).collect::<Vec<_>>())
}

#[test]
#[ignore = ".ci/checks/pretrained.sh runs it"]
fn resnet18() -> Result<()> {
    let mut model = resnet::resnet18(1000)?;
    model.load_weights(Hub::new(reference::<String>("/resnet18/model")).weights()?)?;
    model.eval();
    let any_images = Tensor::symbolic(shape!["batch", 3, "height", "width"]);
    let runs = [wave([1, 3, 224, 224])?, wave([2, 3, 65, 97])?];
    export_with_runs("pretrained.resnet18", &model, &any_images, &runs, &OnnxOptions::new())
}

#[test]
#[ignore = ".ci/checks/pretrained.sh runs it"]
fn minilm() -> Result<()> {
    let name: String = reference("/minilm/model");
    let mut model = bert::Bert::new(&files::config(&name, &json!({}))?);
    model.load_weights_with(Hub::new(&name).weights()?, &bert::Bert::load_options())?;
    model.eval();
    let run = |texts| encode(&name, texts).and_then(|(ids, mask)| Ok((ids.clone(), mask, ids.zeros_like()?)));
    let runs = [run(&["A cat."])?, run(&["Rain.", "The shorter sentence of this batch is padded."])?];
    let options = OnnxOptions::new().input_names(["input_ids", "attention_mask", "token_type_ids"]);
    export_with_runs(
        "pretrained.minilm",
        &model,
        &(any_tokens()?, any_tokens()?, any_tokens()?),
        &runs,
        &options,
    )
}

#[test]
#[ignore = ".ci/checks/pretrained.sh runs it"]
fn distilgpt2() -> Result<()> {
    let name: String = reference("/distilgpt2/model");
    let mut model = gpt2::Gpt2::new(&files::config(&name, &json!({}))?);
    model.load_weights_with(Hub::new(&name).weights()?, &gpt2::Gpt2::load_options())?;
    model.eval();
    let (long, _) = encode(&name, &["The first layer of the network is"])?;
    let (pair, _) = encode(&name, &["One two three", "Four five six"])?;
    let options = OnnxOptions::new();
    export_with_runs(
        "pretrained.distilgpt2",
        &model,
        &any_tokens()?,
        &[long.clone(), pair.clone()],
        &options,
    )?;

    let past = Tensor::symbolic(shape!["batch", 12, "past", 64]);
    let any_step = (any_tokens()?, vec![KvCache::from_tensors(&past, &past); 6]);
    let step = |tokens: Tensor, count| {
        Ok::<_, Error>((tokens.narrow(1, 0, count)?, model.call(&(tokens, Vec::new()))?.1))
    };
    export_with_runs(
        "pretrained.distilgpt2-cached",
        &model,
        &any_step,
        &[step(long, 1)?, step(pair, 2)?],
        &options,
    )
}
