//! Weights that have LoRA or a norm: loading, drawing, sharing and merging them.

use layers_core::prelude::*;
use tempfile::tempdir;

use super::assert_close;
use super::bases::{base, drawn, held, load, output, train, tuned};
use crate::common::{assert_fails, values};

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
fn an_adapter_has_a_whole_weight_as_its_base_was_published() -> Result<()> {
    let (folder, new) = (tempdir()?, || sequential![up: Linear::new(3, 3), head: Linear::new(3, 3)]);
    let [published, own, adapter] = ["published", "own", "adapter"].map(|it| folder.path().join(it));
    layers_core::write_tensors(&published, &new().state_dict()?)?;
    let base = || -> Result<_> {
        let mut model = new();
        model.load_weights_with(&published, &LoadOptions::new().transpose("**"))?;
        model.freeze();
        Ok(model)
    };
    let mut model = base()?;
    let head = (&model.state_dict()?["head.weight"] * 1.1)?;
    model.save(&own)?;
    model.add_lora("up", Lora::new(1))?;
    model.named_parameters()["head.weight"].set(&head)?;
    model.save_lora(&adapter)?;
    let saved = layers_core::read_tensors(adapter.join("adapter_model.safetensors"))?;
    assert_close(&saved["base_model.model.head.weight"], &head.t()?);

    let loads = |mut model: Sequential| -> Result<()> {
        model.load_lora(&adapter)?;
        assert_close(&model.state_dict()?["head.weight"], &head);
        Ok(())
    };
    loads(base()?)?;
    loads(Sequential::load(&own)?)?;
    // As PEFT writes it.
    std::fs::remove_file(adapter.join("base_samples.safetensors"))?;
    let mut reloaded = new();
    reloaded.load_weights(&own)?;
    [base()?, Sequential::load(&own)?, reloaded].into_iter().try_for_each(loads)
}
