//! LoRA, weight norm and spectral norm.

use layers_core::prelude::*;

use super::{CASES, assert_close, cases_under, fixture, tiny};
use crate::common::{assert_fails, reloaded, values};
use crate::onnx_support::check_plan;

fn mixed() -> Result<Sequential> {
    let mut model =
        sequential![words: Embedding::new(40, 6), conv: Conv1d::new(11, 5, 3), fc: Linear::new(4, 3)];
    model.load_state_dict(&cases_under("mixed."))?;
    model.freeze();
    Ok(model)
}

#[test]
fn adapters_go_both_ways_with_peft_and_merge() -> Result<()> {
    let (mut model, mut other, ids, folder) = (mixed()?, mixed()?, &CASES["ids"], tempfile::tempdir()?);
    model.load_lora(fixture("adapter"))?;
    assert_close(&model.call(ids)?, &CASES["adapted"]);
    check_plan(&model, ids, std::slice::from_ref(ids))?;
    model.check_gradients(ids)?;

    // `tools/language_cases.py` has PEFT read this.
    let path = std::env::var_os("LAYERS_TEST_OUT")
        .map_or(folder.path().into(), std::path::PathBuf::from)
        .join("adapter");
    reloaded(&model.duplicate())?.save_lora(&path)?;
    other.load_lora(&path)?;
    other.merge_lora()?;
    assert_close(&other.call(ids)?, &CASES["adapted"]);
    assert_eq!(other.fingerprint(), mixed()?.fingerprint());
    Ok(())
}

/// `tools/language_cases.py` has its twin.
fn tied_attention() -> Result<Sequential> {
    seed(3);
    let (words, mut head) = (Embedding::new(40, 8), Linear::new(8, 40));
    head.set_weight(words.weight().share())?;
    Ok(sequential![words: words, norm: BatchNorm1d::new(11), attn: MultiheadAttention::new(8, 2), head: head])
}

#[test]
fn an_adapter_holds_all_that_its_training_changed() -> Result<()> {
    let (mut model, mut other, ids, folder) =
        (tied_attention()?, tied_attention()?, &CASES["ids"], tempfile::tempdir()?);
    let folder = std::env::var_os("LAYERS_TEST_OUT").map_or(folder.path().into(), std::path::PathBuf::from);
    let mut written = model.state_dict()?;
    model.freeze_matching("norm.bias")?;
    model.add_lora("**", Lora::new(2))?;
    for _ in 0..3 {
        let (_, gradients) = model.value_and_grad(|it| it.call(ids)?.sin()?.mean(..))?;
        Sgd::new(0.3).step(&mut model, &gradients)?;
    }
    model.freeze();
    model.save_lora(folder.join("trained"))?;
    let keys = read_tensors(folder.join("trained/adapter_model.safetensors"))?;
    assert!(
        keys.contains_key("base_model.model.head.base_layer.bias")
            && !keys.contains_key("base_model.model.norm.bias")
    );
    other.load_lora(folder.join("trained"))?;
    model.eval();
    other.eval();
    assert_close(&other.call(ids)?, &model.call(ids)?);
    let older = tempfile::tempdir()?;
    let config = std::fs::read_to_string(folder.join("trained/adapter_config.json"))?;
    std::fs::write(older.path().join("adapter_config.json"), config.replace("0.22.0", "0.19.1"))?;
    write_tensors(older.path().join("adapter_model.safetensors"), &keys)?;
    other.load_lora(older.path())?;
    let key = "attn.out_proj.lora_B.weight";
    assert_close(&other.state_dict()?[key], &(&model.state_dict()?[key] * 2)?);
    written.insert("output".into(), model.call(ids)?);
    write_tensors(folder.join("trained/base.safetensors"), &written)
}

#[test]
fn an_adapter_replaces_the_last_and_merges_only_where_it_is() -> Result<()> {
    let (mut first, mut model, ids, folder) = (mixed()?, mixed()?, &CASES["ids"], tempfile::tempdir()?);
    first.add_lora("fc", Lora::new(1))?;
    first.save_lora(folder.path())?;
    model.load_lora(fixture("adapter"))?;
    model.load_lora(folder.path())?;
    assert_close(&model.call(ids)?, &mixed()?.call(ids)?);

    let (mut tied, mut untied) = (tied_attention()?, tied_attention()?);
    assert_fails(tied.submodule_mut::<Linear>("head")?.add_lora("**", Lora::new(2)), &["is shared"]);
    let head = untied.submodule_mut::<Linear>("head")?;
    head.set_weight(head.weight().duplicate())?;
    untied.add_lora("head", Lora::new(2))?;
    untied.save_lora(folder.path())?;
    tied.load_lora(folder.path())?;
    tied.named_parameters()["head.lora_B.weight"].fill(Init::normal(0.0, 1.0));
    let before = tied.call(ids)?;
    tied.merge_lora()?;
    assert_close(&tied.call(ids)?, &before);
    Ok(())
}

#[test]
fn a_weight_that_was_trained_and_then_frozen_stays_in_the_checkpoint() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let fit = |epochs, frozen: &[&str]| {
        let (mut model, data) = (mixed()?, InMemory::new(vec![CASES["ids"].clone()]));
        model.unfreeze();
        frozen.iter().try_for_each(|it| model.freeze_matching(it).map(drop))?;
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), data, |it: &Sequential, ids: &Tensor| {
            it.call(ids)?.square()?.mean(..)
        });
        trainer
            .quiet(true)
            .folder(folder.path())
            .resume(true)
            .save_frozen(false)
            .epochs(epochs)
            .fit()
            .map(|_| model)
    };
    let trained = fit(1, &["words"])?.state_dict()?;
    for epochs in [2, 3] {
        assert_close(&fit(epochs, &["words", "fc"])?.state_dict()?["fc.weight"], &trained["fc.weight"]);
    }
    assert!(!read_tensors(folder.path().join("latest.safetensors"))?.contains_key("words.weight"));
    Ok(())
}

#[derive(Cell)]
struct Unusual {
    weight: Param,
    lstm: Lstm,
}

impl Forward for Unusual {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.weight.tensor()?.sin()?)?.apply(&self.lstm)
    }
}

#[test]
fn any_use_of_an_adapted_weight_has_its_gradients() -> Result<()> {
    seed(1);
    let (mut model, x) = (
        Unusual { weight: Param::new([3, 3], Init::normal(0.0, 1.0)), lstm: Lstm::new(3, 2) },
        Tensor::randn([2, 4, 3])?,
    );
    let before = model.call(&x)?;
    model.add_lora("**", Lora::new(2))?;
    assert_close(&model.call(&x)?, &before);
    let parameters = model.named_parameters();
    ["lora_B.weight", "lstm.lora_B.weight_ih_l0", "lstm.lora_B.weight_hh_l0"]
        .iter()
        .for_each(|it| parameters[*it].fill(Init::normal(0.0, 0.2)));
    model.check_gradients(&x)
}

#[test]
fn a_run_over_a_quantised_base_learns_and_resumes_without_saving_that() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let loss = |model: &super::Llama, ids: &Tensor| {
        cross_entropy(&model.call(ids)?.squeeze(0)?, &ids.squeeze(0)?.roll(-1, 0)?)
    };
    let adapted = |kind| {
        let mut model = tiny(0)?;
        model.freeze();
        model.quantize("**", kind)?;
        seed(1);
        model.add_lora("**.v_proj", Lora::new(2)).map(|()| model)
    };
    let fit = |kind, name: &str, epochs| {
        let (mut model, data) = (adapted(kind)?, InMemory::new(vec![CASES["ids"].clone(); 3]));
        let trainer = Trainer::new(&mut model, Adam::new(0.01), data, loss).quiet(true);
        trainer
            .folder(folder.path().join(name))
            .resume(true)
            .save_frozen(false)
            .epochs(epochs)
            .fit()
            .map(|_| model)
    };
    let (kind, latest) = (Quantization::Q4_0, folder.path().join("broken/latest.safetensors"));
    let (whole, _) = (fit(kind, "whole", 4)?, fit(kind, "broken", 2)?);
    assert_fails(fit(Quantization::Q8_0, "broken", 4), &["leaves out the frozen", "other values"]);
    let score = |model: &super::Llama| loss(model, &CASES["ids"])?.item::<f32>();
    assert_eq!(score(&fit(kind, "broken", 4)?)?, score(&whole)?);
    assert!(score(&whole)? < 0.9 * score(&adapted(kind)?)?);
    assert!(!read_tensors(&latest)?.contains_key("lm_head.weight"));
    assert_fails(super::Llama::load(&latest), &["leaves out", "load_weights"]);
    let mut loaded = adapted(kind)?;
    loaded.load_weights(&latest)?;
    assert_eq!(score(&loaded)?, score(&whole)?);
    Ok(())
}

#[test]
fn what_would_be_lost_or_misread_is_refused() -> Result<()> {
    let (mut model, folder) = (mixed()?, tempfile::tempdir()?);
    assert_fails(model.save_lora(folder.path()), &["add_lora"]);
    assert_fails(model.merge_lora(), &["no LoRA"]);
    assert_fails(model.add_lora("fc.bias", Lora::new(2)), &["only vectors"]);
    assert_fails(model.add_lora("fc", Lora::new(0)), &["rank"]);
    model.add_lora("fc", Lora::new(2))?;
    assert_fails(model.add_lora("**", Lora::new(2)), &["fc.weight", "already"]);
    model.save(folder.path().join("whole"))?;
    model.remove_lora()?;
    model.add_lora("fc", Lora::new(2).alpha(3.0))?;
    assert_fails(model.load_weights(folder.path().join("whole")), &["fc.weight", "alpha of 8", "has 3"]);
    assert_fails(model.load_lora(folder.path().join("whole")), &["give the adapter's folder"]);

    let mut misfit =
        sequential![words: Embedding::new(40, 6), conv: Conv1d::new(11, 5, 3), fc: Linear::new(5, 3)];
    assert_fails(misfit.load_lora(fixture("adapter")), &["fc.weight", "[3, 5]"]);
    assert_eq!(misfit.named_parameters().len(), 5);
    assert_fails(Linear::new(2, 2).load_lora(fixture("adapter")), &["no factor"]);

    let config = std::fs::read_to_string(fixture("adapter/adapter_config.json"))?;
    std::fs::copy(
        fixture("adapter/adapter_model.safetensors"),
        folder.path().join("adapter_model.safetensors"),
    )?;
    std::fs::write(
        folder.path().join("adapter_config.json"),
        config.replace(r#""use_dora": false"#, r#""use_dora": true"#),
    )?;
    assert_fails(mixed()?.load_lora(folder.path()), &["use_dora"]);
    Ok(())
}

#[test]
fn weight_and_spectral_norm_match_pytorch() -> Result<()> {
    seed(1);
    for name in ["weight_norm", "spectral_norm"] {
        let (mut layer, cases) =
            (ConvTranspose1d::new(3, 4, 2).bias(false), cases_under(&format!("{name}.")));
        if name == "weight_norm" { layer.weight_norm("**") } else { layer.spectral_norm("**") }?;
        layer.load_state_dict(&cases_under(&format!("{name}.state.")))?;
        let (_, gradients) = layer.value_and_grad(|layer| {
            let y = layer.call(&cases["x"])?;
            assert_close(&y, &cases["y"]);
            y.square()?.sum(..)
        })?;
        assert_eq!(gradients.len(), cases_under(&format!("{name}.gradient.")).len());
        gradients.iter().for_each(|(path, it)| assert_close(it, &cases[&format!("gradient.{path}")]));

        layer.eval();
        let state =
            |layer: &ConvTranspose1d| layer.state_dict().map(|all| Vec::from_iter(all.values().map(values)));
        let before = state(&layer)?;
        check_plan(&layer, &cases["x"], std::slice::from_ref(&cases["x"]))?;
        assert_eq!(state(&layer)?, before);
        layer.merge_norms()?;
        assert_close(&layer.call(&cases["x"])?, &cases["y"]);
    }
    Ok(())
}
