//! Language models and what they need, against the cases of `tools/language_cases.py`.

mod adapters;
mod attention;
mod bases;
mod compact;
mod derived;
mod freezing;
mod generation;
#[path = "../../../examples/models/llama.rs"]
mod llama;
#[path = "../../../examples/models/llama_config.rs"]
mod llama_config;
mod peft_files;

use std::path::PathBuf;
use std::sync::LazyLock;

use layers_core::prelude::*;
use llama::Llama;
use serde_json::Value;

use crate::common::{as_f64, assert_near};

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/language")).join(name)
}

static CASES: LazyLock<IndexMap<String, Tensor>> =
    LazyLock::new(|| read_tensors(fixture("cases.safetensors")).unwrap());

/// The cases whose keys start with `prefix`, without that.
fn cases_under(prefix: &str) -> IndexMap<String, Tensor> {
    CASES.iter().filter_map(|(key, it)| Some((key.strip_prefix(prefix)?.to_owned(), it.clone()))).collect()
}

fn configs() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(fixture("configs.json")).unwrap()).unwrap()
}

/// One of the tiny models, with its matrices in `bf16` as the file has them.
fn tiny(variant: usize) -> Result<Llama> {
    let mut model = Llama::new(&llama_config::parse(&configs()[variant])?.0)?;
    model.load_weights_with(fixture(""), &LoadOptions::new().keep_dtype(true))?;
    Ok(model)
}

/// To 1e-5 of the largest element.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    let (found, expected) = (as_f64(found), as_f64(expected));
    assert_near(
        "the values",
        &found,
        &expected,
        1e-5 * expected.iter().fold(0.0, |most, it| it.abs().max(most)),
    );
}
