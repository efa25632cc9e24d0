//! Quantised weights, and halves that stand for `f32`.

use layers_core::prelude::*;
use safetensors::SafeTensors;

use super::{CASES, assert_close, fixture, tiny};
use crate::common::{assert_fails, reloaded, values};

const KINDS: [Quantization; 2] = [Quantization::Q8_0, Quantization::Q4_0];

#[test]
fn blocks_are_those_of_gguf() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for kind in KINDS {
        let (mut layer, path) = (Embedding::new(19, 64), folder.path().join("layer"));
        layer.weight().set(&CASES["blocks.values"])?;
        layer.quantize("**", kind)?;
        layer.save(&path)?;
        let bytes = std::fs::read(&path)?;
        let stored = SafeTensors::deserialize(&bytes).unwrap().tensor("weight").unwrap().data();
        assert_eq!(stored, CASES[&format!("blocks.{kind}")].to_vec::<u8>()?);
        write_tensors(path.with_extension("plain"), &layer.state_dict()?)?;
        assert!(std::fs::metadata(path.with_extension("plain"))?.len() > 19 * 64 * 4);
        let (rebuilt, expected) = (Embedding::load(&path)?, values(&CASES[&format!("blocks.{kind}.values")]));
        assert_eq!(values(&rebuilt.call(&Tensor::arange(19)?)?), expected);
        assert_eq!(
            (values(&rebuilt.weight().tensor()?), rebuilt.weight().quantization()),
            (expected, Some(kind))
        );
    }
    Ok(())
}

#[test]
fn every_kind_of_layer_runs_on_its_quantised_values() -> Result<()> {
    seed(1);
    let layers = || {
        sequential![
            Conv1d::new(16, 5, 2),
            Linear::new(32, 32),
            MultiheadAttention::new(32, 2),
            Lstm::new(32, 7)
        ]
    };
    let (mut model, mut plain, x) = (layers(), layers(), Tensor::randn([3, 16, 33])?);
    let report = model.quantize("**", Quantization::Q4_0)?;
    assert_eq!(
        report.quantized,
        ["0.weight", "1.weight", "2.in_proj_weight", "2.out_proj.weight", "3.weight_ih_l0"]
    );
    assert!(report.skipped.contains(&("3.weight_hh_l0".into(), "its width 7 is no multiple of 32".into())));
    assert!(report.to_string().contains("alone: `3.weight_hh_l0`"), "{report}");
    plain.load_state_dict(&model.state_dict()?)?;
    assert!(plain.named_parameters().values().all(|it| it.quantization().is_none() && !it.is_frozen()));
    assert_eq!(Param::from_tensor(&model.state_dict()?["1.weight"])?.quantization(), None);
    // A product rounds its input to bytes, which moves each element by up to 1/254 of its block's largest.
    let is_near =
        |a: Tensor, b: Tensor| ((a - &b)?.norm(..)? / b.norm(..)?)?.item::<f32>().map(|it| it < 0.02);
    assert!(is_near(model.call(&x)?, plain.call(&x)?)?);
    let slope = |model: &Sequential| grad(&x, |x| model.call(x)?.square()?.sum(..));
    assert!(is_near(slope(&model)?, slope(&plain)?)?);
    assert!(is_near(model.compile(&x)?.call(&x)?, plain.call(&x)?)?);
    Ok(())
}

#[test]
fn quantising_keeps_ties_and_comes_to_the_same_before_or_after_loading() -> Result<()> {
    let (mut late, mut early) = (tiny(0)?, tiny(0)?);
    late.quantize("model.layers", Quantization::Q8_0)?;
    early.reset_parameters();
    early.quantize("model.layers", Quantization::Q8_0)?;
    early.load_weights_with(fixture(""), &LoadOptions::new().convert_dtype(true))?;
    assert_close(&early.call(&CASES["ids"])?, &late.call(&CASES["ids"])?);
    let plan = late.compile(&CASES["ids"])?;
    assert_close(&plan.call(&CASES["ids"])?, &late.call(&CASES["ids"])?);

    let layer = Linear::new(32, 32).bias(false);
    let mut tied = sequential![layer.share(), layer];
    assert_eq!(tied.quantize("1", Quantization::Q4_0)?.bytes, 32 * 18);
    let mut rebuilt = reloaded(&tied)?;
    assert_eq!(rebuilt.parameter_count(), 32 * 32);
    rebuilt.unfreeze();
    assert_fails(
        rebuilt.value_and_grad(|it| it.call(&Tensor::ones([32])?)?.sum(..)),
        &["0.weight", "quantised", "add_lora"],
    );
    assert_fails(tied.quantize("2", Quantization::Q4_0), &["`2` matches no parameter"]);
    assert_fails(tied.named_parameters()[0].set(&Tensor::full([32, 32], f64::NAN)?), &["Q4_0 cannot hold"]);
    Ok(())
}

#[test]
fn halves_that_are_kept_save_as_halves_and_train_as_f32() -> Result<()> {
    let (mut kept, mut wide, folder) = (tiny(0)?, tiny(0)?, tempfile::tempdir()?);
    wide.load_weights_with(fixture(""), &LoadOptions::new().convert_dtype(true))?;
    let size = |model: &super::Llama| {
        model
            .save_weights(folder.path().join("it"))
            .map(|()| folder.path().join("it").metadata().unwrap().len())
    };
    assert!(size(&kept)? * 10 < size(&wide)? * 6);
    for model in [&mut kept, &mut wide] {
        let (_, gradients) = model.value_and_grad(|it| it.call(&CASES["ids"])?.square()?.mean(..))?;
        Sgd::new(1e-3).step(model, &gradients)?;
    }
    assert_close(&kept.call(&CASES["ids"])?, &wide.call(&CASES["ids"])?);
    assert_fails(wide.load_weights(fixture("")), &["keep_dtype(true)"]);
    assert_fails(wide.load_weights(folder.path()), &["folder", "model.safetensors"]);
    Ok(())
}

/// Every kind of weight that the second version of the format added.
fn second_version() -> Result<Sequential> {
    seed(7);
    let mut model = sequential![
        Linear::new(32, 32),
        Linear::new(32, 32),
        Linear::new(32, 3),
        Linear::new(3, 3),
        Linear::new(3, 2)
    ];
    let folder = tempfile::tempdir()?;
    let halves = model
        .state_dict()?
        .into_iter()
        .map(|(key, it)| Ok((key, it.to_dtype(DType::BF16)?)))
        .collect::<Result<_>>()?;
    write_tensors(folder.path().join("model.safetensors"), &halves)?;
    model.load_weights_with(folder.path(), &LoadOptions::new().keep_dtype(true))?;
    model.quantize("0", Quantization::Q8_0)?;
    model.quantize("1", Quantization::Q4_0)?;
    model.add_lora("1", Lora::new(2))?;
    model.named_parameters()["1.lora_B.weight"].fill(Init::uniform(-1.0, 1.0));
    model.weight_norm("3")?;
    model.spectral_norm("4")?;
    model.eval();
    Ok(model)
}

#[test]
fn a_file_of_the_second_version_opens() -> Result<()> {
    let (model, x) = (second_version()?, Tensor::ones([1, 32])?);
    let path = fixture("../checkpoint/version-2.safetensors");
    if std::env::var_os("WRITE_VERSION_2").is_some() {
        model.save(&path)?;
    }
    let saved = Sequential::load(&path)?;
    assert_eq!(saved.fingerprint(), model.fingerprint());
    assert_close(&saved.call(&x)?, &model.call(&x)?);
    assert!(String::from_utf8_lossy(&std::fs::read(path)?).contains(r#""layers.version":"2""#));
    Ok(())
}
