//! What the checkpoint tests share.

use std::path::{Path, PathBuf};

use layers_core::IndexMap;
use layers_core::prelude::*;
use serde_json::Value;

pub use crate::common::as_f64;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint").join(name)
}

/// A path in a folder that lasts as long as the guard.
pub fn scratch() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    (folder, path)
}

/// The model of the files that PyTorch wrote.
pub fn conv_model() -> Sequential {
    sequential![Conv2d::new(2, 3, 3), Relu, BatchNorm2d::new(3)]
}

pub fn values(model: &impl Module) -> IndexMap<String, Vec<f64>> {
    model.state_dict().unwrap().into_iter().map(|(key, tensor)| (key, as_f64(&tensor))).collect()
}

/// The header and the data of a safetensors file.
pub fn split(bytes: &[u8]) -> (&str, &[u8]) {
    let (header, data) = bytes[8..].split_at(u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize);
    (str::from_utf8(header).unwrap(), data)
}

pub fn join(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Edits as the docs say to, without the checksums that would give the edit away.
pub fn edit_header(path: &Path, edit: impl FnOnce(&mut Value)) {
    edit_header_alone(path, |header| {
        header["__metadata__"].as_object_mut().unwrap().retain(|key, _| !key.ends_with("crc32"));
        edit(header);
    });
}

pub fn edit_header_alone(path: &Path, edit: impl FnOnce(&mut Value)) {
    let bytes = std::fs::read(path).unwrap();
    let (header, data) = split(&bytes);
    let mut header = serde_json::from_str(header).unwrap();
    edit(&mut header);
    std::fs::write(path, join(&header.to_string(), data)).unwrap();
}

pub fn edit_structure(path: &Path, edit: impl FnOnce(&str) -> String) {
    edit_header(path, |header| {
        let structure = &mut header["__metadata__"]["layers.structure"];
        *structure = edit(structure.as_str().unwrap()).into();
    });
}

/// Two layers with one weight.
#[derive(Cell)]
#[cell(chain)]
pub struct TiedPair {
    pub first: Linear,
    pub second: Linear,
}

impl TiedPair {
    pub fn new(width: usize) -> Self {
        let first = Linear::new(width, width).bias(false);
        Self { second: first.share(), first }
    }
}
