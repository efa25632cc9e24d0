//! Adapters as PEFT writes them for less usual models and options.

use std::path::Path;

use layers_core::prelude::*;
use serde_json::{Value, json};

use super::assert_close;
use crate::common::assert_fails;

/// GPT-2's `Conv1D`, under a name that tells nothing.
#[derive(Cell)]
struct Dense {
    weight: Param,
    bias: Param,
}

impl Dense {
    fn loaded(inputs: usize, outputs: usize) -> Result<Self> {
        let drawn = |shape| Param::new(shape, Init::normal(0.0, 0.5));
        let mut layer = Self { weight: drawn(shape![inputs, outputs]), bias: drawn(shape![outputs]) };
        layer.load_weights_from_bytes(&layer.weights_to_bytes()?, &LoadOptions::new())?;
        layer.freeze();
        Ok(layer)
    }
}

impl Forward for Dense {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.weight.tensor()?)? + &self.bias
    }
}

fn write_adapter(folder: &Path, mut config: Value, tensors: &[(&str, &Tensor)]) -> Result<()> {
    config["peft_type"] = "LORA".into();
    std::fs::write(folder.join("adapter_config.json"), config.to_string())?;
    let tensors = tensors.iter().map(|&(key, it)| (format!("base_model.model.{key}"), it.clone()));
    write_tensors(folder.join("adapter_model.safetensors"), &tensors.collect())
}

#[test]
fn the_factors_of_a_weight_with_its_inputs_first_are_pefts() -> Result<()> {
    let (folder, x) = (tempfile::tempdir()?, Tensor::randn([3, 4])?);
    let base = sequential![square: Dense::loaded(4, 4)?, wide: Dense::loaded(4, 6)?];
    let [down, up, wide_up] = [[2, 4], [4, 2], [6, 2]].map(|it| Tensor::randn(it).unwrap());
    let factors = [
        ("square.lora_A.weight", &down),
        ("square.lora_B.weight", &up),
        ("wide.lora_A.weight", &down),
        ("wide.lora_B.weight", &wide_up),
    ];
    // The flag is that of the last target, which may be a `Linear`.
    write_adapter(folder.path(), json!({ "lora_alpha": 2, "fan_in_fan_out": false }), &factors)?;
    let tuned = |name, x: &Tensor, up| {
        base.submodule::<Dense>(name)?.call(x)? + x.linear(&down, None)?.linear(up, None)?
    };
    let mut model = base.duplicate();
    model.load_lora(folder.path())?;
    assert_close(&model.call(&x)?, &tuned("wide", &tuned("square", &x, &up)?, &wide_up)?);

    let again = folder.path().join("again");
    model.save_lora(&again)?;
    let saved = read_tensors(again.join("adapter_model.safetensors"))?;
    factors.iter().for_each(|(key, it)| assert_close(&saved[&format!("base_model.model.{key}")], it));

    let mut alone = sequential![square: base.submodule::<Dense>("square")?.duplicate()];
    write_adapter(folder.path(), json!({ "lora_alpha": 2, "fan_in_fan_out": true }), &factors[..2])?;
    assert_fails(alone.load_lora(folder.path()), &["`square.weight` is square", "`transpose`"]);
    model.load_lora(folder.path())?;
    model.save_lora(&again)?;
    alone.load_lora(&again)?;
    assert_close(&alone.call(&x)?, &tuned("square", &x, &up)?);
    Ok(())
}

#[test]
fn a_dot_in_a_pattern_is_any_character_and_a_copied_bias_is_the_trained_one() -> Result<()> {
    let (folder, x) = (tempfile::tempdir()?, Tensor::randn([3, 4])?);
    let mut model = sequential![fc1: Linear::new(4, 4), head: Linear::new(4, 2)];
    model.load_weights_from_bytes(&model.weights_to_bytes()?, &LoadOptions::new())?;
    let [down, up, head] = [[2, 4], [4, 2], [2, 4]].map(|it| Tensor::randn(it).unwrap());
    let (bias, original) = (Tensor::randn([2])?, Tensor::zeros([2])?);
    let term = (x.linear(&down, None)?.linear(&up, None)? * 3)?;
    let expected = (model.submodule::<Linear>("fc1")?.call(&x)? + term)?.linear(&head, Some(&bias))?;
    write_adapter(
        folder.path(),
        json!({ "alpha_pattern": { "fc.": 6 }, "bias": "all", "modules_to_save": ["head"] }),
        &[
            ("fc1.lora_A.weight", &down),
            ("fc1.lora_B.weight", &up),
            ("head.weight", &head),
            ("head.bias", &bias),
            ("head.modules_to_save.bias", &bias),
            ("head.original_module.bias", &original),
        ],
    )?;
    model.load_lora(folder.path())?;
    assert_close(&model.call(&x)?, &expected);
    Ok(())
}
