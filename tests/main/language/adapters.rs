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
    model.unfreeze_matching("fc.bias")?;
    assert_fails(model.save_lora(folder.path()), &["fc.bias", "would be lost"]);

    let mut misfit =
        sequential![words: Embedding::new(40, 6), conv: Conv1d::new(11, 5, 3), fc: Linear::new(5, 3)];
    assert_fails(misfit.load_lora(fixture("adapter")), &["fc.weight", "[3, 5]"]);
    assert_eq!(misfit.named_parameters().len(), 5);
    assert_fails(Linear::new(2, 2).load_lora(fixture("adapter")), &["no factor"]);
    let words = Embedding::new(40, 6);
    assert_fails(sequential![other: words.share(), words: words].load_lora(fixture("adapter")), &["tied"]);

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
