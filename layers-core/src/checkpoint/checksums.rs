//! The checksums of our safetensors files.
//!
//! [`TENSORS_KEY`] has one for the values of each tensor, and one for the header. Whoever edits the tensors elsewhere
//! removes that key, so [`OWN_METADATA_KEY`] covers the metadata again. Each covers what would show the loss of the
//! other. None depends on the order of the header, or on metadata that others add.

use indexmap::IndexMap;
use safetensors::tensor::TensorInfo;

use crate::error::{Error, Result, bail, ensure, err};
use crate::sorting::Order;

const TENSORS_KEY: &str = "layers.crc32";
const OWN_METADATA_KEY: &str = "layers.metadata_crc32";
/// The header's entry among those of the tensors, none of which can have this key.
const HEADER_ENTRY: &str = "__metadata__";

type Metadata = IndexMap<String, String>;
type Tensors = IndexMap<String, TensorInfo>;

/// Puts every checksum in `metadata`, given those of the values. They have a fixed width.
pub(super) fn add(metadata: &mut Metadata, tensors: &Tensors, of_values: &IndexMap<&str, u32>) -> Result<()> {
    // A file of plain tensors has no more metadata to protect.
    if metadata.keys().any(|key| key.starts_with("layers.") && key != TENSORS_KEY) {
        metadata.insert(OWN_METADATA_KEY.into(), hex(of_metadata(metadata)));
    }
    let all =
        of_values.iter().map(|(key, sum)| (*key, *sum)).chain([(HEADER_ENTRY, of_header(metadata, tensors))]);
    let all: IndexMap<_, _> = all.map(|(key, sum)| (key, hex(sum))).collect();
    metadata.insert(TENSORS_KEY.into(), serde_json::to_string(&all).map_err(Error::other)?);
    Ok(())
}

/// Checks the header, and gives the checksum of each tensor's values if the file has those.
pub(super) fn verify(metadata: &Metadata, tensors: &Tensors) -> Result<IndexMap<String, u32>> {
    for own in [TENSORS_KEY, OWN_METADATA_KEY].into_iter().filter(|own| !metadata.contains_key(*own)) {
        if let Some(key) =
            metadata.keys().find(|key| key.len() <= own.len() + 1 && strsim::levenshtein(key, own) == 1)
        {
            bail!(Checkpoint, "it is corrupt: the key of its checksum is `{key}`, not `{own}`");
        }
    }
    ensure!(
        metadata.get(OWN_METADATA_KEY).is_none_or(|saved| *saved == hex(of_metadata(metadata))),
        Checkpoint,
        "it is corrupt: its structure or other metadata does not match its checksum. If that was changed on purpose, \
         remove `{OWN_METADATA_KEY}` and `{TENSORS_KEY}` from the metadata"
    );
    let Some(json) = metadata.get(TENSORS_KEY) else { return Ok(IndexMap::new()) };
    let mut sums = parse(json).ok_or_else(|| mismatch("its list of checksums cannot be read"))?;
    // The first layout has no entry for the header, nor the key that such an entry would cover.
    let header = sums.swap_remove(HEADER_ENTRY);
    if let Some(key) = tensors.keys().find(|key| !sums.contains_key(*key)) {
        return Err(mismatch(&format!("it has no checksum for its tensor `{key}`")));
    }
    if let Some(key) = sums.keys().find(|key| !tensors.contains_key(*key)) {
        return Err(mismatch(&format!("it has a checksum for `{key}`, but no such tensor")));
    }
    if header.map_or(metadata.contains_key(OWN_METADATA_KEY), |saved| saved != of_header(metadata, tensors)) {
        return Err(mismatch("its shapes, dtypes and metadata do not match their checksum"));
    }
    Ok(sums)
}

/// The error for damage that may also be an edit.
pub(super) fn mismatch(what: &str) -> Error {
    err!(
        Checkpoint,
        "it is corrupt: {what}. If its tensors were changed on purpose, remove `{TENSORS_KEY}` from the metadata"
    )
}

fn hex(sum: u32) -> String {
    format!("{sum:08x}")
}

fn parse(json: &str) -> Option<IndexMap<String, u32>> {
    let sums: Metadata = serde_json::from_str(json).ok()?;
    sums.into_iter().map(|(key, digits)| Some((key, u32::from_str_radix(&digits, 16).ok()?))).collect()
}

fn of_metadata(metadata: &Metadata) -> u32 {
    of_pairs(own_entries(metadata).filter(|(key, _)| *key != OWN_METADATA_KEY).collect())
}

fn of_header(metadata: &Metadata, tensors: &Tensors) -> u32 {
    let layouts: Vec<_> = tensors.values().map(|info| format!("{} {:?}", info.dtype, info.shape)).collect();
    let tensors = tensors.keys().zip(&layouts).map(|(key, layout)| (key.as_str(), layout.as_str()));
    of_pairs(own_entries(metadata).chain(tensors).collect())
}

fn own_entries(metadata: &Metadata) -> impl Iterator<Item = (&str, &str)> {
    let is_own = |key: &str| key == "format" || key.starts_with("layers.") || key.starts_with(".extra.");
    let entries = metadata.iter().map(|(key, text)| (key.as_str(), text.as_str()));
    entries.filter(move |(key, _)| is_own(key) && *key != TENSORS_KEY)
}

/// Each text ends with a byte that no text has, so that they cannot run together.
fn of_pairs(mut pairs: Vec<(&str, &str)>) -> u32 {
    pairs.order();
    let mut sum = crc32fast::Hasher::new();
    for text in pairs.into_iter().flat_map(<[_; 2]>::from) {
        sum.update(text.as_bytes());
        sum.update(&[0xff]);
    }
    sum.finalize()
}
