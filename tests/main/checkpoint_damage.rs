//! Files that are damaged, or are not what they were taken for.

use std::path::Path;

use layers_core::prelude::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::checkpoint_rebuild::EveryField;
use crate::checkpoint_support::*;
use crate::common::assert_fails;

/// Runs `load`, which must not panic or allocate much, whatever it gives.
fn within_bounds<T>(load: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(load())).bytes_max;
    assert!(peak < 8 << 20, "{peak} bytes were allocated");
    result.unwrap()
}

#[test]
fn other_kinds_of_file_are_named() {
    let (folder, path) = scratch();
    for (content, cause) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n  <!DOCTYPE html><html>", "web page"),
        (b"Entry not found", "begins with \"Entry not found\""),
        (b"GGUF\x03\0\0\0\x01\0", "GGUF"),
        (b"PK\x03\x04 and then nothing of a zip file", "truncated or corrupt"),
        (b"\xff\xff\xff\xff\xff\xff\xff\x7f{\"a\":1}", "header claims"),
    ] {
        std::fs::write(&path, content).unwrap();
        assert_fails(within_bounds(|| load_any(&path)), &["model.safetensors", cause]);
        assert_fails(conv_model().load_weights(&path), &[cause]);
    }
    std::fs::remove_file(&path).unwrap();
    assert_fails(read_tensors(folder.path()), &["a folder with no model.safetensors"]);
    assert_eq!(read_tensors(folder.path().join("absent")).unwrap_err().kind(), ErrorKind::Io);
    assert_fails(within_bounds(|| read_tensors(fixture("expanded.pt"))), &["`huge`", "cannot hold"]);
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let (_folder, path) = scratch();
    for name in ["v1.safetensors", "conv.pt", "legacy.pth"] {
        let bytes = std::fs::read(fixture(name)).unwrap();
        for length in (1..bytes.len()).step_by(23).chain([8, 9, bytes.len() - 1]) {
            std::fs::write(&path, &bytes[..length]).unwrap();
            assert_fails(read_tensors(&path), &["truncated"]);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_last_tensor_leaves_the_model_unchanged() -> Result<()> {
    let ((_folder, path), mut model) = (scratch(), conv_model());
    conv_model().save(&path)?;
    let (before, mut bytes) = (values(&model), std::fs::read(&path)?);
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes)?;
    assert_fails(model.load_weights(&path), &["`2.running_var`", "checksum"]);
    assert_fails(load_any(&path), &["checksum"]);
    assert_eq!(values(&model), before);
    Ok(())
}

#[test]
fn a_wrong_header_is_explained() -> Result<()> {
    let (_folder, path) = scratch();
    for (pointer, value, cause) in [
        ("/__metadata__/layers.version", json!("3"), "version 3, which is newer"),
        ("/__metadata__/layers.version", json!("one"), "format version is \"one\""),
        ("/__metadata__/layers.structure", json!("[".repeat(100_000)), "structure is corrupt"),
        ("/0.weight/shape", json!([1_000_000, 1_000_000]), "takes 4000000000000 bytes"),
        ("/0.weight/shape", json!([0, 1_u64 << 40, 1_u64 << 40]), "no file could hold"),
        ("/0.weight/shape", json!([2, 3, 3, 3]), "[3, 2, 3, 3] in its structure"),
        ("/0.weight/dtype", json!("F33"), "F33"),
        ("/0.weight/dtype", json!("I32"), "must hold floats"),
        ("/0.weight/data_offsets/1", json!(1_u64 << 50), "truncated"),
        ("/0.bias/data_offsets/0", json!(0), "should begin at"),
    ] {
        conv_model().save(&path)?;
        edit_header(&path, |header| *header.pointer_mut(pointer).unwrap() = value);
        assert_fails(within_bounds(|| load_any(&path)), &[cause]);
    }
    let tensor = r#""a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}"#;
    std::fs::write(&path, join(&format!("{{{tensor},{tensor}}}"), &[1]))?;
    assert_fails(read_tensors(&path), &["`a` appears twice"]);
    std::fs::write(&path, join(&format!("{{{tensor}}}"), &[1, 2]))?;
    assert_fails(read_tensors(&path), &["1 bytes follow"]);
    Ok(())
}

#[test]
fn a_wrong_structure_is_explained() -> Result<()> {
    let (_folder, path) = scratch();
    for (old, new, parts) in [
        (
            "layers.Relu",
            "layers.Rellu",
            &["at `1`", "`layers.Rellu` is unknown", "did you mean `layers.Relu`"][..],
        ),
        ("\"tensor\":\"0.bias\"", "\"tensor\":\"0.gone\"", &["`0.gone`, which is missing"]),
        ("\"tensor\":\"2.bias\"", "\"tensor\":\"2.weight\"", &["are tied, but their values differ"]),
    ] {
        conv_model().save(&path)?;
        edit_structure(&path, |text| text.replace(old, new));
        assert_fails(load_any(&path), parts);
    }
    // Each node is in a box that holds the next: an `Option` of an `Option` of ...
    let link = |at: usize| {
        [json!({ "some": at + 1 }), json!({ "boxed": { "registered": "layers.Option", "content": at + 2 } })]
    };
    let chain =
        |nodes: Vec<Value>| json!({ "registered": "layers.Option", "root": 0, "nodes": nodes }).to_string();
    edit_structure(&path, |_| chain((0..10_000).step_by(2).flat_map(link).collect()));
    assert_fails(load_any(&path), &["more than 256 levels"]);
    edit_structure(&path, |_| {
        chain(vec![link(0)[0].clone(), json!({ "boxed": { "registered": "layers.Option", "content": 0 } })])
    });
    assert_fails(load_any(&path), &["used twice"]);
    Ok(())
}

/// Loads `rounds` mutations of a file. Some must load and some fail, or they did not reach far.
fn mutate(rounds: usize, mut write: impl FnMut(&mut StdRng, &Path), load: impl Fn(&Path) -> Result<()>) {
    let ((_folder, path), mut random) = (scratch(), StdRng::seed_from_u64(1));
    let mut loaded = 0;
    for _ in 0..rounds {
        write(&mut random, &path);
        loaded += usize::from(within_bounds(|| load(&path)).is_ok());
    }
    assert!(0 < loaded && loaded < rounds, "{loaded} of {rounds} loaded");
}

/// What a loaded model is first used for. Its options may now be wrong, so a call may fail.
fn load_and_use(path: &Path) -> Result<()> {
    let model = EveryField::load(path)?;
    assert!(!model.tree().is_empty());
    // Layer by layer, so that one that fails does not keep the others from being tried.
    for layer in model.submodule::<Sequential>("net")? {
        layer.call(&Tensor::symbolic([1, 2, 3, 3])).ok();
    }
    Ok(())
}

fn replace_a_part(value: &mut Value, random: &mut StdRng) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(entries) => entries.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && random.random_bool(0.93) {
        return replace_a_part(children.swap_remove(random.random_range(0..children.len())), random);
    }
    let small = random.random_range(0..150);
    let odd = json!([
        null,
        true,
        -1,
        0,
        u64::MAX,
        1e300,
        "",
        "none",
        "layers.Linear",
        "mask",
        [],
        [small],
        {},
        small,
        small
    ]);
    *value = odd.as_array().unwrap().choose(random).unwrap().clone();
}

#[test]
fn mutated_metadata_never_panics() {
    let original = std::fs::read(fixture("v1.safetensors")).unwrap();
    let write = |random: &mut StdRng, path: &Path| {
        std::fs::write(path, &original).unwrap();
        if random.random_bool(0.2) {
            return edit_header(path, |header| replace_a_part(header, random));
        }
        edit_structure(path, |text| {
            let mut structure: Value = serde_json::from_str(text).unwrap();
            replace_a_part(&mut structure["nodes"], random);
            structure.to_string()
        });
    };
    mutate(800, write, load_and_use);
}

#[test]
fn mutated_bytes_never_panic() {
    for name in [
        "v1.safetensors",
        "nested.pt",
        "legacy.pth",
        "whole-model.pt",
        "views-protocol-1.pth",
        "views-tar.pth",
    ] {
        let original = std::fs::read(fixture(name)).unwrap();
        let write = |random: &mut StdRng, path: &Path| {
            let mut bytes = original.clone();
            let byte = &mut bytes[random.random_range(0..original.len())];
            *byte = *[0, 0xff, *byte ^ 1, random.random()].choose(random).unwrap();
            std::fs::write(path, bytes).unwrap();
        };
        mutate(500, write, |path| {
            if name.starts_with("v1") { load_and_use(path) } else { read_tensors(path).map(drop) }
        });
    }
}
