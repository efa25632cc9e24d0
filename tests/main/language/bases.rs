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

fn output(model: &Sequential) -> Result<Tensor> {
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
fn tuned(mut model: Sequential, has_head: bool, folder: &Path) -> Result<Sequential> {
    model.freeze();
    model.add_lora("up", Lora::new(4))?;
    if has_head { model.unfreeze_matching("head") } else { model.freeze_matching("head") }?;
    train(&mut model)?;
    model.freeze();
    model.save_lora(folder).map(|()| model)
}

fn held(folder: &Path) -> Result<Vec<String>> {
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

#[test]
fn a_norm_follows_weights_that_are_drawn_anew() -> Result<()> {
    let mut model = base()?;
    model.spectral_norm("up")?;
    model.weight_norm("head")?;
    train(&mut model)?;
    model.eval();
    let anew: [fn(&mut Sequential); 2] = [Sequential::reset_parameters, |it| {
        ["up.weight", "head.weight"]
            .iter()
            .for_each(|key| it.named_parameters()[*key].fill(Init::normal(0.0, 3.0)))
    }];
    for draw in anew {
        draw(&mut model);
        let weight = model.submodule::<Linear>("up")?.weight().tensor()?;
        let step = |it: Tensor, _| weight.matmul(&it)?.matmul(&weight)?.normalize(0);
        let largest =
            weight.matmul(&(0..200).try_fold(Tensor::ones([32])?, step)?)?.norm(..)?.item::<f32>()?;
        assert!((0.999..1.1).contains(&largest), "{largest}");
        assert_close(
            &model.submodule::<Linear>("head")?.weight().tensor()?,
            &model.state_dict()?["head.weight"],
        );
    }
    Ok(())
}

#[test]
fn a_share_outside_the_model_is_not_left_behind() -> Result<()> {
    let (mut model, folder) = (base()?, tempdir()?);
    tuned(base()?, false, folder.path())?;
    let mut part = model.slice(..1);
    for result in
        [part.add_lora("up", Lora::new(1)), model.spectral_norm("**"), model.load_lora(folder.path())]
    {
        assert_fails(result, &["`up.weight` is shared", "duplicate"]);
    }
    model.weight_norm("head")?;
    let mut both = (model, part);
    both.add_lora("0.up", Lora::new(1))?;
    train(&mut both.0)?;
    assert_fails(both.0.merge_lora(), &["is shared"]);
    both.merge_lora()?;
    train(&mut both.0)?;
    assert_eq!(values(&both.0.state_dict()?["up.weight"]), values(&both.1.state_dict()?["up.weight"]));
    Ok(())
}

#[test]
fn factors_load_only_under_their_alpha() -> Result<()> {
    let adapted = |alpha| {
        let mut layer = Linear::new(2, 2);
        layer.add_lora("**", Lora::new(1).alpha(alpha)).map(|()| layer)
    };
    let (plain, nested) =
        (adapted(8.0)?.weights_to_bytes()?, sequential![fc: adapted(8.0)?].weights_to_bytes()?);
    for (bytes, options) in [(plain, LoadOptions::new()), (nested, LoadOptions::new().strip_prefix("fc"))] {
        assert_fails(adapted(1.0)?.load_weights_from_bytes(&bytes, &options), &["alpha of 8", "has 1"]);
        adapted(8.0)?.load_weights_from_bytes(&bytes, &options)?;
    }
    Ok(())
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
fn a_weight_is_not_loaded_without_its_lora_or_norm() -> Result<()> {
    type Derive = fn(&mut Sequential) -> Result<()>;
    let partial = || LoadOptions::new().partial(true);
    let cases: [(&str, Derive); 3] = [
        ("`add_lora`", |it| it.add_lora("up", Lora::new(2))),
        ("`weight_norm`", |it| it.weight_norm("up")),
        ("`spectral_norm`", |it| it.spectral_norm("up")),
    ];
    for (method, derive) in cases {
        let (mut derived, mut early) = (base()?, drawn(5));
        derive(&mut early)?;
        seed(6);
        derive(&mut derived)?;
        for options in [LoadOptions::new(), partial()] {
            let message = load(&mut drawn(4), &derived, options).unwrap_err().to_string();
            assert!(message.contains(method) && !message.contains("removed"), "{message}");
        }
        load(
            &mut drawn(4),
            &derived,
            LoadOptions::new().ignore("up.lora_*").ignore("up.weight_*").allow_unmatched(true),
        )?;

        let plain = base()?;
        seed(6);
        load(&mut early, &plain, partial())?;
        early.eval();
        derived.eval();
        assert_close(&output(&early)?, &output(&derived)?);
    }
    Ok(())
}

#[test]
fn pytorchs_norms_get_the_options_that_load_them() -> Result<()> {
    let mut normed = base()?;
    normed.weight_norm("up")?;
    train(&mut normed)?;
    for [own, lengths] in
        [["weight_v", "weight_g"], ["parametrizations.weight.original1", "parametrizations.weight.original0"]]
    {
        let (mut tensors, mut model, folder) = (normed.state_dict()?, drawn(4), tempdir()?);
        for (ours, theirs) in [("up.weight", own), ("up.weight_g", lengths)] {
            let tensor = tensors.shift_remove(ours).unwrap();
            tensors.insert(format!("up.{theirs}"), tensor);
        }
        let (path, from) = (folder.path().join("weights"), format!("**.{own}"));
        write_tensors(&path, &tensors)?;
        let renamed = LoadOptions::new().rename(&from, "**.weight");
        for options in [LoadOptions::new(), LoadOptions::new().partial(true), renamed.clone().partial(true)] {
            let message = model.load_weights_with(&path, &options).unwrap_err().to_string();
            assert!(message.contains("`weight_norm`") && message.contains(&from), "{message}");
            assert!(!message.contains("likely renamings"), "{message}");
        }
        model.weight_norm("up")?;
        model.load_weights_with(&path, &renamed.rename(&format!("**.{lengths}"), "**.weight_g"))?;
        assert_close(&output(&model)?, &output(&normed)?);
    }
    Ok(())
}

#[test]
fn a_base_loads_under_lora_that_is_still_zero() -> Result<()> {
    let (mut model, mut other, folder) = (drawn(4), base()?, tempdir()?);
    model.freeze();
    model.add_lora("up", Lora::new(2))?;
    let mut wider = drawn(4);
    wider.add_lora("**", Lora::new(2))?;
    assert_fails(load(&mut wider, &model, LoadOptions::new()), &["`head.lora_A.weight`"]);
    load(&mut model, &other, LoadOptions::new())?;
    train(&mut model)?;
    model.save_lora(folder.path())?;
    assert_eq!(held(folder.path())?, [""; 0]);
    assert_fails(load(&mut model, &other, LoadOptions::new()), &["`up.lora_B.weight`"]);
    other.load_lora(folder.path())?;
    assert_close(&output(&other)?, &output(&model)?);
    Ok(())
}

#[test]
fn a_run_without_lora_does_not_resume_with_it() -> Result<()> {
    let (mut model, folder) = (base()?, tempdir()?);
    let fit = |model: &mut Sequential, epochs| {
        let data = InMemory::new([Tensor::ones([2, 32])?]);
        let trainer =
            Trainer::new(model, Sgd::new(0.1), data, |it: &Sequential, x: &Tensor| it.call(x)?.mean(..));
        trainer.quiet(true).folder(folder.path()).resume(true).epochs(epochs).fit().map(drop)
    };
    fit(&mut model, 1)?;
    model.add_lora("up", Lora::new(2))?;
    assert_fails(fit(&mut model, 2), &["another model"]);
    Ok(())
}

#[test]
fn a_merge_that_halves_would_round_away_is_refused() -> Result<()> {
    let adapted = |size| -> Result<Sequential> {
        let mut model = base()?;
        model.set_dtype(DType::BF16)?;
        model.add_lora("up", Lora::new(4))?;
        model.named_parameters()["up.lora_B.weight"].fill(Init::normal(0.0, size));
        Ok(model)
    };
    adapted(0.0)?.merge_lora()?;
    adapted(0.01)?.merge_lora()?;
    let mut small = adapted(5e-5)?;
    assert_fails(small.merge_lora(), &["bf16", "set_dtype(DType::F32)"]);
    small.set_dtype(DType::F32)?;
    small.merge_lora()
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

#[test]
fn a_lazy_head_blocks_only_what_touches_it() -> Result<()> {
    let mut model = sequential![up: Linear::new(32, 32), act: Tanh, head: Linear::lazy(3)];
    assert_fails(load(&mut model, &base()?, LoadOptions::new()), &["head", "`build`"]);
    load(&mut model, &base()?, LoadOptions::new().ignore("head"))?;
    assert_close(&model.submodule::<Linear>("up")?.weight().tensor()?, &base()?.state_dict()?["up.weight"]);
    assert_fails(model.add_lora("**", Lora::new(2)), &["head", "`build`"]);
    assert_fails(model.quantize("**", Quantization::Q8_0), &["head", "`build`"]);
    model.freeze_matching("up")?;
    model.quantize("up", Quantization::Q8_0)?;
    model.add_lora("up", Lora::new(2))?;
    model.build(&Tensor::symbolic([8, 32]))?;
    assert_eq!(train(&mut model)?, ["up.lora_A.weight", "up.lora_B.weight", "head.weight", "head.bias"]);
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
fn lora_costs_what_its_merged_weight_does_and_a_spectral_norm_passes_the_check() -> Result<()> {
    let (mut model, x) = (drawn(0), Tensor::randn([1, 32])?);
    model.add_lora("up", Lora::new(4))?;
    assert_eq!(model.summary(&x)?.multiply_adds(), 32 * 32 + 32 * 4);
    let mut model = drawn(0);
    model.spectral_norm("up")?;
    model.check_gradients(&x)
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
