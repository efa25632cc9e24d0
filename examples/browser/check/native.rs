//! The native side of the checks. With no argument it builds `module.rs` and writes the models and the expected
//! numbers. Given 64 pixels, it prints the scores of the page's model.

mod cases;
#[path = "../src/wasm.rs"]
mod wasm;

use std::error::Error;
use std::path::Path;

use layers_core::prelude::*;
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let digits = Sequential::load(package.join("page/built/digits.safetensors"))?;
    let pixels: Vec<f32> = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
    if !pixels.is_empty() {
        let logits = digits.call(&Tensor::from_vec(pixels, [1, 1, 8, 8])?)?;
        println!("{}", json!(logits.softmax(-1)?.to_vec::<f32>()?));
        return Ok(());
    }

    let built = package.join("check/built");
    wasm::build("--example=module", &built)?;
    let mut cases = Vec::new();
    for (index, (name, _)) in cases::CASES.iter().enumerate() {
        cases.push(json!({ "name": name, "expected": cases::run(index)? }));
    }
    let layer = TransformerEncoderLayer::new(256, 4).dim_feedforward(1024).activation(Gelu);
    let mut models = Vec::new();
    for (name, mut model, sizes) in [
        ("digits", digits, vec![1, 1, 8, 8]),
        ("resnet18", cases::resnet::resnet18(1000)?, vec![1, 3, 224, 224]),
        ("mobilenet_v2", cases::mobilenet_v2()?, vec![1, 3, 224, 224]),
        ("transformer", sequential![TransformerEncoder::new(layer, 4)], vec![1, 128, 256]),
    ] {
        model.eval();
        model.save(built.join(name).with_extension("safetensors"))?;
        model.export_onnx(&Tensor::symbolic(sizes.clone()), built.join(name).with_extension("onnx"))?;
        models.push(json!({ "name": name, "sizes": sizes }));
    }
    Ok(std::fs::write(built.join("lists.json"), json!({ "cases": cases, "models": models }).to_string())?)
}
