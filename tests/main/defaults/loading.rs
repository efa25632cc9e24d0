//! Weights that fit by their keys and shapes, and would still give other results.

use layers_core::prelude::*;

use crate::checkpoint_support::values;
use crate::common::assert_fails;

#[track_caller]
fn assert_binds<M: Module>(saved: M, mut other: M, key: &str) -> Result<()> {
    for bytes in [saved.to_bytes()?, saved.weights_to_bytes()?] {
        assert_fails(
            other.load_weights_from_bytes(&bytes, &LoadOptions::new()),
            &[&format!("ignore({key:?})")],
        );
        other.load_weights_from_bytes(&bytes, &LoadOptions::new().ignore(key))?;
        assert_eq!(values(&other), values(&saved));
    }
    Ok(())
}

#[test]
fn weights_need_the_settings_that_say_how_they_are_read() -> Result<()> {
    let layer = |heads| TransformerEncoderLayer::new(4, heads).dim_feedforward(2);
    assert_binds(MultiheadAttention::new(4, 2), MultiheadAttention::new(4, 4), "num_heads")?;
    assert_binds(sequential![a: layer(1)], sequential![a: layer(2)], "a.self_attn.num_heads")?;
    assert_binds(layer(1), layer(1).norm_first(true), "norm_first")?;
    assert_binds(GroupNorm::new(1, 4), GroupNorm::new(2, 4), "num_groups")?;
    assert_binds(Rnn::new(2, 2), Rnn::new(2, 2).nonlinearity("relu"), "nonlinearity")?;

    let (bytes, inside) = (sequential![a: layer(1)].to_bytes()?, LoadOptions::new().strip_prefix("a"));
    assert_fails(layer(2).load_weights_from_bytes(&bytes, &inside), &["is 2 in the model", "saved with 1"]);
    layer(1)
        .dropout(0.5)
        .layer_norm_eps(0.1)
        .is_causal(true)
        .load_weights_from_bytes(&bytes, &inside)
        .map(drop)
}

#[test]
fn an_ignored_weight_is_not_overwritten_through_a_tie() -> Result<()> {
    let model = |is_tied| -> Result<_> {
        let (table, mut head) = (Embedding::new(3, 2), Linear::new(2, 3));
        if is_tied {
            head.set_weight(table.weight().share())?;
        }
        Ok(sequential![table: table, head: head])
    };
    let (mut tied, bytes) = (model(true)?, model(true)?.weights_to_bytes()?);
    let before = values(&tied);
    for key in ["table", "head"] {
        let result = tied.load_weights_from_bytes(&bytes, &LoadOptions::new().ignore(key));
        assert_fails(result, &[&format!("`{key}.weight` is ignored"), "ignore both"]);
    }
    tied.load_weights_from_bytes(&bytes, &LoadOptions::new().ignore("*.weight"))?;
    assert_eq!(values(&tied)["table.weight"], before["table.weight"]);

    let untied = model(false)?;
    tied.load_weights_from_bytes(&untied.to_bytes()?, &LoadOptions::new().ignore("head.weight"))?;
    assert_eq!(values(&tied)["head.weight"], values(&untied)["table.weight"]);
    Ok(())
}

#[test]
fn a_chain_is_not_rebuilt_in_another_order() -> Result<()> {
    #[derive(Cell)]
    #[cell(chain)]
    struct Block {
        fc: Linear,
        act: Relu,
        mode: Mode,
    }
    #[derive(Cell)]
    #[cell(chain, alias = "Block")]
    struct Swapped {
        act: Relu,
        #[cell(alias = "fc")]
        dense: Linear,
        mode: Mode,
    }
    #[derive(Cell)]
    #[cell(chain, alias = "Block")]
    struct Longer {
        mode: Mode,
        fc: Linear,
        #[cell(default)]
        norm: Option<LayerNorm>,
        act: Relu,
    }
    #[derive(Cell)]
    #[cell(alias = "Block")]
    struct Unchained {
        act: Relu,
        fc: Linear,
        mode: Mode,
    }
    let block = Block { fc: Linear::new(2, 2), act: Relu, mode: Mode::default() };
    let bytes = block.to_bytes()?;
    assert_fails(Swapped::from_bytes(&bytes), &["calls `act` before `dense`", "`load_weights`"]);
    assert_eq!(values(&Longer::from_bytes(&bytes)?), values(&block));
    assert_eq!(values(&Unchained::from_bytes(&bytes)?), values(&block));
    Ok(())
}

#[test]
fn no_conversion_makes_a_weight_infinite() -> Result<()> {
    let pair = |value: f32| Tensor::from_vec(vec![f32::NAN, value], [2]);
    let model = |value| Ok::<_, Error>((Linear::new(1, 1), Param::from_tensor(&pair(value)?)?));
    let (mut large, mut half) = (model(-65520.0)?, model(65519.0)?);
    assert_fails(large.set_dtype(DType::F16), &["`1`", "infinite in f16", "bf16"]);
    assert_eq!(large.0.weight().dtype(), DType::F32);
    half.set_dtype(DType::F16)?;
    let converting = LoadOptions::new().convert_dtype(true);
    for dtype in [DType::F32, DType::BF16] {
        large.set_dtype(dtype)?;
        assert_fails(half.load_weights_from_bytes(&large.to_bytes()?, &converting), &["infinite in f16"]);
    }
    assert_fails(half.1.set(&pair(1e5)?), &["infinite in f16"]);
    assert_eq!(values(&half)["1"][1], 65504.0);
    assert_fails(Param::new([1], Init::constant(1e5)).set_dtype(DType::F16), &["infinite in f16"]);
    let mut double = Param::from_tensor(&Tensor::from_vec(vec![1e39_f64], [1])?)?;
    assert_fails(double.set_dtype(DType::F32), &["infinite in f32"]);

    let mut norm = BatchNorm1d::new(1);
    norm.call(&Tensor::from_vec(vec![-1e3_f32, 1e3], [2, 1])?)?;
    assert_fails(norm.set_dtype(DType::F16), &["`running_var`"]);
    for masked in [-1e9, f32::MIN, f32::NEG_INFINITY] {
        let mut mask = Buffer::from_tensor(&pair(masked)?)?;
        mask.set_dtype(DType::F16)?;
        assert_eq!(values(&mask)[""][1], f64::NEG_INFINITY);
    }
    Ok(())
}

#[test]
fn an_ignored_key_makes_room_for_another() -> Result<()> {
    let layer = || Linear::new(2, 2);
    let saved = sequential![live: layer(), average: layer()];
    let loaded = |options| {
        let mut model = sequential![live: layer()];
        let before = values(&model);
        model.load_weights_from_bytes(&saved.weights_to_bytes()?, &options)?;
        Result::<_>::Ok(Some(values(&model)).filter(|it| *it != before))
    };
    let new = LoadOptions::new;
    let average = loaded(new().rename("live", "old").ignore("old").rename("average", "live"))?;
    assert!(average.is_some());
    assert_eq!(loaded(new().ignore("live").rename("average", "live"))?, average);

    let bytes = sequential![module: sequential![body: layer(), head: layer()]].weights_to_bytes()?;
    for head in ["head", "module.head"] {
        let mut model = sequential![body: layer(), head: layer()];
        let before = values(&model.slice(1..));
        model.load_weights_from_bytes(&bytes, &new().ignore(head).strip_prefix("module"))?;
        assert_eq!(values(&model.slice(1..)), before);
    }
    Ok(())
}

#[test]
fn the_mask_of_a_pruned_weight_is_not_offered_as_the_weight() -> Result<()> {
    let mut model = Linear::new(2, 2);
    let mut pruned = model.state_dict()?;
    let weight = pruned.shift_remove("weight").unwrap();
    pruned.extend([("weight_mask".into(), weight.ones_like()?), ("weight_orig".into(), weight)]);
    let message = model.load_state_dict(&pruned).unwrap_err().to_string();
    assert!(message.contains("prune.remove") && !message.contains("rename("), "{message}");
    Ok(())
}

#[test]
fn a_weight_in_8_bit_floats_is_not_loaded_without_its_scale() -> Result<()> {
    let (_folder, path) = crate::checkpoint_support::scratch();
    let header = r#"{"weight_scale":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"weight":{"dtype":"F8_E4M3","shape":[1,1],"data_offsets":[4,5]}}"#;
    std::fs::write(&path, crate::checkpoint_support::join(header, &[0, 0, 0, 0x3f, 0x38]))?;
    let (mut model, options) = (Linear::new(1, 1).bias(false), LoadOptions::new().partial(true));
    assert_fails(model.load_weights_with(&path, &options), &["8-bit", "`weight_scale`"]);
    assert_fails(
        model.load_weights_with(&path, &options.ignore("weight_scale")),
        &["8-bit", "`read_tensors`"],
    );
    let mut tensors = read_tensors(&path)?;
    let scale = tensors.shift_remove("weight_scale").unwrap();
    tensors["weight"] = (&tensors["weight"] * scale)?;
    model.load_state_dict(&tensors)?;
    assert_eq!(model.call(&Tensor::ones([1])?)?.item::<f32>()?, 0.5);
    Ok(())
}

#[test]
fn a_state_dict_drops_no_gradient() -> Result<()> {
    let model = Linear::new(1, 1).bias(false);
    let adapted = |cut: fn(&Tensor) -> Tensor| {
        model.value_and_grad(|model| {
            let (weight, mut copy) = (model.weight().tensor()?, model.duplicate());
            copy.load_state_dict(&IndexMap::from([("weight".into(), cut(&(&weight * 3)?))]))?;
            (copy.call(&Tensor::ones([1])?)? + weight)?.sum(..)
        })
    };
    assert_fails(adapted(Tensor::clone), &["gradient", "`detach`"]);
    assert_eq!(adapted(Tensor::detach)?.1["weight"].item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_vocabulary_that_has_moved_is_still_compared() -> Result<()> {
    let model = |key: &str, names: [&str; 2]| {
        Ok::<_, Error>(sequential![..[(key, Vocabulary::new(names)?)], embed: Embedding::new(2, 1)])
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weights");
    model("vocab", ["good", "bad"])?.save_weights(&file)?;
    assert_fails(
        model("words", ["bad", "good"])?.load_weights(&file),
        &["`vocab` is not in the model", "`words`"],
    );
    model("words", ["good", "bad"])?.load_weights(&file).map(drop)
}

#[test]
fn a_name_that_would_load_as_another_is_not_saved() {
    #[derive(Cell)]
    #[cell(alias = "Succeeded")]
    struct Predecessor;
    #[derive(Cell)]
    struct Succeeded;
    #[derive(Cell)]
    struct Holder(Box<dyn Module>);
    assert_fails(Holder(Box::new(Succeeded)).to_bytes(), &["an `alias` of one"]);
}
