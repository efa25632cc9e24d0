//! What the dataset tests share.

use std::path::{Path, PathBuf};

use layers_core::data::from_generator;
use layers_core::prelude::*;

pub use crate::common::assert_fails;

pub fn numbers(count: i64) -> InMemory<i64> {
    InMemory::new(0..count)
}

pub fn stream(count: i64) -> Pipeline<i64> {
    from_generator(move |_| Ok((0..count).map(Ok)))
}

/// The items of the next epoch.
pub fn all<D: Dataset>(dataset: &mut D) -> Vec<D::Item> {
    dataset.epoch().collect::<Result<_>>().unwrap()
}

pub fn sorted(mut items: Vec<i64>) -> Vec<i64> {
    items.sort_unstable();
    items
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/data").join(name)
}

pub fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn idx_file(kind: u8, sizes: &[u32], content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0, 0, kind, sizes.len() as u8];
    bytes.extend(sizes.iter().flat_map(|size| size.to_be_bytes()));
    bytes.extend(content);
    bytes
}
