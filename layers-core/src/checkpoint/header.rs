//! Reading the header of a safetensors file.
//!
//! The `safetensors` crate wants the whole file in memory or mapped, and forgets the order of the keys, so
//! only its types are used.

use std::fmt;
use std::io::Read;

use indexmap::IndexMap;
use safetensors::tensor::TensorInfo;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};

use super::archive::Archive;
use super::checksums;
use super::compact::{COMPACT_KEY, Stored};
use super::content::Content;
use super::entry::{Entry, Place};
use super::version::{VERSION_KEY, check_version};
use crate::error::{Result, ensure, err};
use crate::sorting::Order;

/// The limit of the format's own readers.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
pub(super) const METADATA_KEY: &str = "__metadata__";

pub(super) fn open(mut file: Content<'_>) -> Result<Archive<'_>> {
    let (mut length, file_size) = ([0; 8], file.size());
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= file_size.saturating_sub(8),
        Checkpoint,
        "it is truncated or corrupt: its header claims {length} bytes, but the whole file has {file_size}"
    );
    ensure!(
        length <= MAX_HEADER_BYTES,
        Checkpoint,
        "it is corrupt: its header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}"
    );
    // Streamed, so that a wrong length is found out before much is read.
    let mut json = serde_json::Deserializer::from_reader(std::io::BufReader::new((&mut file).take(length)));
    let header = json.deserialize_map(Header::default()).and_then(|header| json.end().map(|()| header));
    let Header { tensors, metadata } =
        header.map_err(|why| err!(Checkpoint, "its header is corrupt: {why}"))?;
    drop(json);

    // First, since a newer version may have other checksums.
    metadata.get(VERSION_KEY).map_or(Ok(()), |version| check_version(version))?;
    let data_start = 8 + length;
    check_layout(&tensors, file_size - data_start)?;
    let checksums = checksums::verify(&metadata, &tensors)?;
    let entries =
        tensors.into_iter().map(|(key, TensorInfo { dtype, shape, data_offsets: (start, end) })| {
            let checksum = checksums.get(&key).copied();
            let place = Place::File { start: file.at(data_start + start as u64), checksum };
            let entry = Entry::new(&key, dtype, shape, place)?;
            ensure!(
                entry.byte_count() == end - start,
                Checkpoint,
                "its header is corrupt: `{key}` is {:?} {dtype}, which takes {} bytes, but is given {}",
                entry.sizes(),
                entry.byte_count(),
                end - start
            );
            Ok((key, entry))
        });
    let mut archive = Archive::new(entries.collect::<Result<_>>()?, metadata);
    mark_compact(&mut archive)?;
    Ok(archive)
}

/// Has the entries that the metadata lists give what they stand for.
fn mark_compact(archive: &mut Archive) -> Result<()> {
    let Some(json) = archive.metadata.get(COMPACT_KEY) else { return Ok(()) };
    let listed: IndexMap<String, Stored> = serde_json::from_str(json).map_err(|why| {
        err!(Checkpoint, "its list of compact tensors is corrupt, or from a newer layers-core: {why}")
    })?;
    for (key, stored) in listed {
        let marked = archive.entries.get_mut(&key).and_then(|entry| entry.stand_for(stored));
        marked.ok_or_else(|| {
            err!(Checkpoint, "it is corrupt: `{key}` is not the compact tensor that its metadata says")
        })?;
    }
    Ok(())
}

/// The tensors must fill the data exactly, so together they are never larger than the file.
fn check_layout(tensors: &IndexMap<String, TensorInfo>, available: u64) -> Result<()> {
    let mut ranges: Vec<_> = tensors.iter().map(|(key, info)| (info.data_offsets, key)).collect();
    ranges.order();
    let mut covered = 0;
    for ((start, end), key) in ranges {
        ensure!(
            start == covered && start <= end,
            Checkpoint,
            "its header is corrupt: `{key}` is at the bytes {start}..{end}, but should begin at {covered}"
        );
        ensure!(
            end as u64 <= available,
            Checkpoint,
            "it is truncated: `{key}` ends at byte {end} of the data, but the file holds only {available}"
        );
        covered = end;
    }
    let spare = available - covered as u64;
    ensure!(spare == 0, Checkpoint, "it is corrupt: {spare} bytes follow its last tensor");
    Ok(())
}

#[derive(Default)]
struct Header {
    tensors: IndexMap<String, TensorInfo>,
    metadata: IndexMap<String, String>,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == METADATA_KEY {
                self.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else if self.tensors.insert(key.clone(), map.next_value()?).is_some() {
                return Err(A::Error::custom(format_args!("the key `{key}` appears twice")));
            }
        }
        Ok(self)
    }
}
