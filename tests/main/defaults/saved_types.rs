//! A file rebuilds the type that was saved, not another of the same name.

use std::marker::PhantomData;
use std::path::Path;

use layers_core::prelude::*;
use layers_workspace::library;
use serde::{Deserialize, Serialize};

use super::kept_files::Pow;
use crate::checkpoint_support::*;
use crate::common::assert_fails;

#[derive(Cell)]
#[cell(chain)]
struct Twin(Relu);

fn edit_types(path: &Path, edit: impl FnOnce(&str) -> Option<String>) {
    edit_header(path, |header| {
        let metadata = header["__metadata__"].as_object_mut().unwrap();
        let types = edit(metadata.remove("layers.types").unwrap().as_str().unwrap());
        metadata.extend(types.map(|types| ("layers.types".into(), types.into())));
    });
}

#[test]
fn the_crate_decides_between_two_cells_of_one_name() -> Result<()> {
    let (_folder, path) = scratch();
    let is_ours = || Sequential::load(&path).map(|it| it.submodule::<Twin>("0").is_ok());
    sequential![Twin(Relu)].save(&path)?;
    assert!(is_ours()?);
    edit_types(&path, |types| Some(types.replace("\"main\"", "\"layers_workspace\"")));
    assert!(!is_ours()?);

    edit_types(&path, |_| None);
    assert_fails(is_ours(), &["`layers_workspace` and `main`", "register::<path::to::Type>(\"Twin\")"]);
    register::<Twin>("Twin")?;
    assert!(is_ours()?);
    assert_fails(register::<library::Twin>("Twin"), &["another type"]);
    Ok(())
}

#[test]
fn a_cell_may_move_to_layers_workspace() -> Result<()> {
    let (_folder, path) = scratch();
    let model = sequential![TiedPair::new(2)];
    model.save(&path)?;
    edit_types(&path, |types| Some(types.replace("\"main\"", "\"train\"")));
    assert_eq!(values(&load_any(&path)?), values(&model));
    Ok(())
}

#[test]
fn generic_parameters_must_match() -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Soft;
    #[derive(Serialize, Deserialize)]
    struct Hard;
    #[derive(Cell)]
    struct Marked<K>(PhantomData<K>);
    #[derive(Cell)]
    struct Holding<K>(#[cell(arg)] K);
    mod moved {
        pub struct Soft;
    }

    let (_folder, path) = scratch();
    (Relu, Pow::<2>).save(&path)?;
    assert_fails(<(Relu, Pow<3>)>::load(&path), &["at `1`", "`N` is `3`", "the file's is `2`"]);
    <(Relu, Pow<2>)>::load(&path)?;
    assert_ne!(Pow::<2>.fingerprint(), Pow::<3>.fingerprint());

    Marked::<Soft>(PhantomData).save(&path)?;
    assert_fails(Marked::<Hard>::load(&path), &["`K` is `Hard`", "`Soft`"]);
    assert_ne!(Marked::<moved::Soft>::load(&path)?.fingerprint(), Marked::<Hard>(PhantomData).fingerprint());
    Holding(Soft).save(&path)?;
    assert_fails(Holding::<Hard>::load(&path), &["`K` is `Hard`"]);
    Ok(())
}

#[test]
fn an_added_field_suits_the_loaded_model() -> Result<()> {
    #[derive(Cell)]
    #[cell(chain)]
    struct Before {
        body: Linear,
    }
    #[derive(Cell)]
    #[cell(chain, alias = "Before")]
    struct After {
        body: Linear,
        #[cell(default = Dropout::new(0.5))]
        dropout: Dropout,
        #[cell(default = Linear::new(4, 4))]
        head: Linear,
    }
    let mut saved = Before { body: Linear::new(4, 4) };
    saved.set_dtype(DType::F64)?;
    let (mut model, x) =
        (After::from_bytes(&saved.to_bytes()?)?, Tensor::ones([1, 4])?.to_dtype(DType::F64)?);
    assert_fails(model.call(&x), &["`eval()`"]);
    model.eval();
    assert_eq!(model.call(&x)?.dtype(), DType::F64);

    let folder = tempfile::tempdir()?;
    model.freeze();
    model.add_lora("body", Lora::new(2))?;
    model.save_lora(folder.path())?;
    let held = layers_core::read_tensors(folder.path().join("adapter_model.safetensors"))?;
    assert!(held.contains_key("base_model.model.head.weight"));
    Ok(())
}
