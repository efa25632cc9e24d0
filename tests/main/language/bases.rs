//! An adapter and its base: what is saved, what is put back, and what is refused.

use std::path::Path;

use layers_core::prelude::*;
use tempfile::tempdir;

use super::assert_close;
use crate::common::{assert_fails, values};

pub(super) fn drawn(from: u64) -> Sequential {
    seed(from);
    sequential![up: Linear::new(32, 32), act: Tanh, head: Linear::new(32, 4)]
}

/// As if from a published file.
pub(super) fn base() -> Result<Sequential> {
    let mut model = drawn(1);
    model.load_weights_from_bytes(&drawn(2).weights_to_bytes()?, &LoadOptions::new())?;
    Ok(model)
}

pub(super) fn output(model: &Sequential) -> Result<Tensor> {
    model.call(&(Tensor::arange(256)? * 1.7)?.sin()?.reshape([8, 32])?)
}

/// Gives the paths of what it trained.
pub(super) fn train(model: &mut Sequential) -> Result<Vec<String>> {
    let (mut optimizer, mut paths) = (Adam::new(0.02), Vec::new());
    for _ in 0..4 {
        let (_, gradients) = model.value_and_grad(|it| (output(it)? - 1.0)?.square()?.mean(..))?;
        paths = gradients.iter().map(|it| it.0.to_owned()).collect();
        optimizer.step(model, &gradients)?;
    }
    Ok(paths)
}

/// Saves an adapter of `up` that also trains the head, or does not.
pub(super) fn tuned(mut model: Sequential, has_head: bool, folder: &Path) -> Result<Sequential> {
    model.freeze();
    model.add_lora("up", Lora::new(4))?;
    if has_head { model.unfreeze_matching("head") } else { model.freeze_matching("head") }?;
    train(&mut model)?;
    model.freeze();
    model.save_lora(folder).map(|()| model)
}

pub(super) fn held(folder: &Path) -> Result<Vec<String>> {
    let keys = read_tensors(folder.join("adapter_model.safetensors"))?.into_keys();
    Ok(keys.filter(|it| !it.contains("lora_")).map(|it| it.replace("base_model.model.", "")).collect())
}

#[test]
fn an_adapter_holds_what_its_base_lacks_and_no_more() -> Result<()> {
    const HEAD: &[&str] = &["head.weight", "head.bias"];
    type Before = fn(&mut Sequential) -> Result<()>;
    let cases: [(Before, &[&str]); 5] = [
        (|_| Ok(()), &[]),
        (|it| it.set(-1, Linear::new(32, 4)).map(drop), HEAD),
        (|it| it.freeze_matching("up").and_then(|()| train(it)).map(drop), HEAD),
        (|it| it.submodule_mut::<Linear>("head").map(|head| head.reset_parameters()), HEAD),
        (
            |it| {
                it.freeze();
                it.add_lora("up", Lora::new(2)).and_then(|()| train(it)).and_then(|_| it.merge_lora())
            },
            &["up.base_layer.weight"],
        ),
    ];
    for (before, expected) in cases {
        let (mut model, mut other, folder) = (base()?, base()?, tempdir()?);
        before(&mut model)?;
        let model = tuned(model, false, folder.path())?;
        assert_eq!(held(folder.path())?, expected);
        other.load_lora(folder.path())?;
        assert_close(&output(&other)?, &output(&model)?);
    }

    let (mut pretrained, folder) = (drawn(3), tempdir()?);
    train(&mut pretrained)?;
    tuned(pretrained, false, folder.path())?;
    assert_eq!(held(folder.path())?, [""; 0]);

    let (model, mut filled) = (tuned(base()?, true, folder.path())?, drawn(4));
    filled.freeze();
    filled.add_lora("up", Lora::new(4))?;
    filled.load_weights_from_bytes(&model.weights_to_bytes()?, &LoadOptions::new())?;
    filled.load_state_dict(&model.state_dict()?)?;
    for copy in [Sequential::from_bytes(&model.to_bytes()?)?, filled] {
        copy.save_lora(folder.path())?;
        assert_eq!(held(folder.path())?, HEAD);
    }
    Ok(())
}

#[test]
fn another_base_is_refused_but_not_another_precision() -> Result<()> {
    let folder = tempdir()?;
    let stored = |kind: usize| -> Result<Sequential> {
        let mut model = base()?;
        match kind {
            0 => model.set_dtype(DType::BF16).and_then(|()| model.set_dtype(DType::F32))?,
            1 | 2 => _ = model.quantize("**", [Quantization::Q8_0, Quantization::Q4_0][kind - 1])?,
            _ => {}
        }
        Ok(model)
    };
    for kind in 0..4 {
        tuned(stored(kind)?, false, folder.path())?;
        (0..4).try_for_each(|other| stored(other)?.load_lora(folder.path()))?;
        assert_fails(drawn(7).load_lora(folder.path()), &["`up.weight` had other values"]);
    }
    let mut other = base()?;
    other.freeze_matching("up")?;
    train(&mut other)?;
    assert_fails(other.load_lora(folder.path()), &["`head.weight`", "delete its base_samples.safetensors"]);
    assert_eq!(other.named_parameters().len(), 4);
    std::fs::remove_file(folder.path().join("base_samples.safetensors"))?;
    other.load_lora(folder.path())
}

#[test]
fn swapping_or_removing_an_adapter_puts_the_base_back() -> Result<()> {
    let (with_head, without, mut model) = (tempdir()?, tempdir()?, base()?);
    let first = tuned(base()?, true, with_head.path())?;
    let second = tuned(base()?, false, without.path())?;
    for (folder, expected) in
        [(&with_head, &first), (&without, &second), (&with_head, &first), (&with_head, &first)]
    {
        model.load_lora(folder.path())?;
        assert_close(&output(&model)?, &output(expected)?);
    }
    model.remove_lora()?;
    assert_eq!(values(&output(&model)?), values(&output(&base()?)?));

    model.load_lora(with_head.path())?;
    model.merge_lora()?;
    model.add_lora("up", Lora::new(1))?;
    model.remove_lora()?;
    assert_close(&output(&model)?, &output(&first)?);
    Ok(())
}

#[test]
fn an_adapter_is_not_applied_twice_but_two_may_be_stacked() -> Result<()> {
    let (first, second, mut model, mut other) = (tempdir()?, tempdir()?, base()?, base()?);
    tuned(base()?, false, first.path())?;
    seed(9);
    tuned(other.duplicate(), false, second.path())?;
    model.load_lora(first.path())?;
    model.merge_lora()?;
    other.load_weights_from_bytes(&model.weights_to_bytes()?, &LoadOptions::new())?;
    assert_fails(other.load_lora(first.path()), &["merged into this model already"]);
    model.load_lora(second.path())?;
    model.merge_lora()?;
    // As in a folder of PEFT's.
    std::fs::remove_file(first.path().join("base_samples.safetensors"))?;
    assert_fails(model.load_lora(first.path()), &["merged into this model already"]);
    model.load_state_dict(&base()?.state_dict()?)?;
    model.load_lora(first.path())
}

pub(super) fn load(model: &mut Sequential, from: &Sequential, options: LoadOptions) -> Result<()> {
    model.load_weights_from_bytes(&from.weights_to_bytes()?, &options).map(drop)
}

#[test]
fn a_gentle_tuning_of_all_weights_is_not_taken_for_rounding() -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let (mut stored, mut model, folder) = (base()?, drawn(3), tempdir()?);
        stored.set_dtype(dtype)?;
        stored.set_dtype(DType::F32)?;
        load(&mut model, &stored, LoadOptions::new())?;
        let mut optimizer = Adam::new(2e-5);
        for _ in 0..5 {
            optimizer.step_with(&mut model, |it| output(it)?.sum(..))?;
        }
        let mut own = model.duplicate();
        tuned(model, false, folder.path())?;
        assert_fails(stored.load_lora(folder.path()), &["had other values"]);
        own.quantize("up", Quantization::Q8_0)?;
        own.set_dtype(dtype)?;
        own.load_lora(folder.path())?;
    }
    Ok(())
}

#[test]
fn a_state_dict_with_an_adapter_is_no_new_base() -> Result<()> {
    let (folder, mut copy, mut other) = (tempdir()?, base()?, base()?);
    let model = tuned(base()?, true, folder.path())?;
    copy.freeze();
    copy.add_lora("up", Lora::new(4))?;
    copy.load_state_dict(&model.state_dict()?)?;
    copy.save_lora(folder.path())?;
    assert_eq!(held(folder.path())?, ["head.weight", "head.bias"]);
    other.load_lora(folder.path())?;
    assert_close(&output(&other)?, &output(&model)?);
    Ok(())
}

fn config(folder: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(folder.join("adapter_config.json")).unwrap()).unwrap()
}

#[test]
fn an_adapters_own_head_is_not_written_over_a_tied_embedding() -> Result<()> {
    let tied = || {
        seed(0);
        let (embed, mut head) = (Embedding::new(10, 8), Linear::new(8, 10).bias(false));
        head.set_weight(embed.weight().share())?;
        let mut model = sequential![embed: embed, mid: Linear::new(8, 8), head: head];
        model.load_state_dict(&model.state_dict()?)?;
        model.freeze();
        Result::<_>::Ok(model)
    };
    let untied = || tied().and_then(|mut it| it.set("head", Linear::new(8, 10).bias(false)).map(|_| it));
    let (folder, tokens) = (tempdir()?, Tensor::arange(10)?);
    for trains_embedding in [false, true] {
        let mut model = untied()?;
        model.add_lora("mid", Lora::new(2))?;
        if trains_embedding {
            model.unfreeze_matching("embed")?;
        }
        model.save_lora(folder.path())?;
        assert_eq!(config(folder.path())["modules_to_save"], serde_json::json!(["head"]));
        assert_fails(tied()?.load_lora(folder.path()), &["ties to", "untied"]);
        let mut fresh = untied()?;
        fresh.load_lora(folder.path())?;
        assert_eq!(values(&fresh.call(&tokens)?), values(&model.call(&tokens)?));
    }
    let mut model = tied()?;
    model.add_lora("mid", Lora::new(2))?;
    model.unfreeze_matching("embed")?;
    model.save_lora(folder.path())?;
    tied()?.load_lora(folder.path())
}

#[test]
fn peft_is_told_to_leave_a_namesake_alone() -> Result<()> {
    let (folder, mut model) = (tempdir()?, sequential![up: Linear::new(2, 2), head: drawn(0)]);
    model.add_lora("up", Lora::new(1))?;
    model.save_lora(folder.path())?;
    assert_eq!(config(folder.path())["exclude_modules"], r"head\.up");
    Ok(())
}

#[test]
fn a_plain_head_is_not_put_under_a_norm() -> Result<()> {
    let (folder, mut normed) = (tempdir()?, base()?);
    tuned(base()?, true, folder.path())?;
    normed.weight_norm("head")?;
    assert_fails(normed.load_lora(folder.path()), &["`head.weight`", "has a norm"]);
    Ok(())
}

#[test]
fn an_adapters_head_is_not_read_with_the_names_of_its_base() -> Result<()> {
    let named = |names: [&str; 2]| Result::<_>::Ok(sequential![net: base()?, names: Vocabulary::new(names)?]);
    let (folder, mut model) = (tempdir()?, named(["ok", "fraud"])?);
    model.add_lora("net.up", Lora::new(2))?;
    model.save_lora(folder.path())?;
    assert_fails(named(["spam", "ok"])?.load_lora(folder.path()), &["other columns or names in `names`"]);
    named(["ok", "fraud"])?.load_lora(folder.path())
}

#[test]
fn a_base_with_other_statistics_is_refused() -> Result<()> {
    let normed = || sequential![up: drawn(1), norm: BatchNorm1d::new(4)];
    let (folder, mut model, mut other, moved) = (tempdir()?, normed(), normed(), normed());
    load(&mut other, &moved, LoadOptions::new())?;
    output(&moved)?;
    load(&mut model, &moved, LoadOptions::new())?;
    model.freeze();
    model.add_lora("up", Lora::new(4))?;
    model.save_lora(folder.path())?;
    assert_fails(other.load_lora(folder.path()), &["`norm.running_mean` had other values"]);
    load(&mut other, &moved, LoadOptions::new())?;
    other.load_lora(folder.path())
}

#[test]
fn an_adapter_holds_what_a_state_dict_changed_in_its_base() -> Result<()> {
    let (folder, mut model) = (tempdir()?, base()?);
    let mut edited = model.state_dict()?;
    edited["head.bias"] = Tensor::ones([4])?;
    model.load_state_dict(&edited)?;
    let (model, mut other) = (tuned(model, false, folder.path())?, base()?);
    other.load_lora(folder.path())?;
    assert_eq!(values(&output(&other)?), values(&output(&model)?));

    let (mut second, mut state) = (base()?, drawn(3).state_dict()?);
    state["head.bias"] = second.state_dict()?["head.bias"].clone();
    second.load_state_dict(&state)?;
    tuned(second, false, folder.path())?;
    assert_fails(base()?.load_lora(folder.path()), &["had other values"]);
    Ok(())
}

#[test]
fn an_adapter_follows_a_renamed_field_with_its_alpha() -> Result<()> {
    #[derive(Cell)]
    #[cell(chain)]
    struct Relabelled {
        up: Linear,
        act: Tanh,
        #[cell(alias = "head")]
        classifier: Linear,
    }
    let (folder, mut model) = (tempdir()?, base()?);
    let mut renamed = Relabelled { up: Linear::new(32, 32), act: Tanh, classifier: Linear::new(32, 4) };
    renamed.load_weights_from_bytes(&model.weights_to_bytes()?, &LoadOptions::new())?;
    model.freeze();
    model.add_lora("up", Lora::new(2).alpha(1.0))?;
    model.add_lora("head", Lora::new(2).alpha(8.0))?;
    train(&mut model)?;
    model.save_lora(folder.path())?;
    renamed.load_lora(folder.path())?;
    assert_eq!(values(&output(&sequential![renamed])?), values(&output(&model)?));
    Ok(())
}
