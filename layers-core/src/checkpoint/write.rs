//! Writing a safetensors file. The `safetensors` crate orders the metadata differently in each process,
//! and we want equal models to give equal bytes.

use std::io::{Seek, Write};
use std::path::Path;

use indexmap::IndexMap;
use safetensors::tensor::TensorInfo;
use serde::Serialize;

use super::entry::stored_as;
use super::header::{MAX_HEADER_BYTES, METADATA_KEY};
use super::{checksums, compact};
use crate::error::{Error, Result, ensure, err};
use crate::file::NewFile;
use crate::sorting::Order;
use crate::tensor::Tensor;

#[derive(Serialize)]
struct Header {
    #[serde(rename = "__metadata__")]
    metadata: IndexMap<String, String>,
    #[serde(flatten)]
    tensors: IndexMap<String, TensorInfo>,
}

pub(super) enum Target<'a> {
    File(&'a Path),
    /// An empty vector.
    Memory(&'a mut Vec<u8>),
}

/// What `write` puts in a target in memory.
pub(super) fn in_memory(write: &dyn Fn(Target<'_>) -> Result<()>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(Target::Memory(&mut bytes)).map(|()| bytes)
}

pub(super) fn write(
    target: Target<'_>,
    tensors: &IndexMap<String, Tensor>,
    mut metadata: IndexMap<String, String>,
) -> Result<()> {
    ensure!(!tensors.contains_key(METADATA_KEY), Checkpoint, "no tensor can be saved as `{METADATA_KEY}`");
    // Hugging Face's loaders ask for this.
    metadata.shift_insert(0, "format".into(), "pt".into());
    let listed = compact::listed(tensors);
    metadata.extend(
        (!listed.is_empty())
            .then(|| to_json(&listed))
            .transpose()?
            .map(|json| (compact::COMPACT_KEY.into(), json)),
    );
    let held_dtype = |tensor: &Tensor| tensor.compact().map_or(tensor.dtype(), |it| it.stored_as().0);
    // The widest elements go first, so that each tensor is aligned for readers that map the file.
    let mut by_width: Vec<_> = tensors.iter().collect();
    by_width.order_by_key(|(_, tensor)| std::cmp::Reverse(held_dtype(tensor).size_in_bytes()));

    let (mut header, mut end) = (Header { metadata, tensors: IndexMap::new() }, 0);
    for &(key, tensor) in &by_width {
        let plain = || tensor.raw("saving").map(|raw| (raw.dtype(), raw.sizes().to_vec()));
        let (dtype, shape) = (tensor.compact().map_or_else(plain, |it| Ok(it.stored_as())))
            .map_err(|error| error.context(format_args!("`{key}`")))?;
        let start = end;
        end += if shape.contains(&0) { 0 } else { shape.iter().product::<usize>() * dtype.size_in_bytes() };
        let info = TensorInfo { dtype: stored_as(dtype), shape, data_offsets: (start, end) };
        header.tensors.insert(key.clone(), info);
    }
    header.tensors.sort_by_cached_key(|key, _| tensors.get_index_of(key));

    // Checksums have a fixed width, so the header is written again over itself once they are known.
    let mut checksums: IndexMap<&str, u32> = tensors.keys().map(|key| (key.as_str(), 0)).collect();
    let first_header = header.encode(&checksums)?;
    let mut write_all = |append: &mut dyn FnMut(&[u8]) -> Result<()>| {
        append(&first_header)?;
        for (key, tensor) in &by_width {
            let bytes = compact::held_bytes(tensor)?;
            checksums.insert(key, crc32fast::hash(&bytes));
            append(&bytes)?;
        }
        header.encode(&checksums)
    };
    match target {
        Target::File(path) => {
            let mut file = NewFile::create(path)?;
            let final_header = write_all(&mut |bytes| file.write(|out| out.write_all(bytes)))?;
            file.write(|out| out.rewind().and_then(|()| out.write_all(&final_header)))?;
            file.commit()
        }
        Target::Memory(all) => {
            let size = first_header.len().saturating_add(end);
            all.try_reserve_exact(size)
                .map_err(|_| err!(Memory, "a file of {size} bytes is too large for this machine's memory"))?;
            let final_header = write_all(&mut |bytes| Ok(all.write_all(bytes)?))?;
            all[..final_header.len()].copy_from_slice(&final_header);
            Ok(())
        }
    }
}

impl Header {
    /// The length, and the JSON padded to a multiple of 8 bytes.
    fn encode(&mut self, checksums: &IndexMap<&str, u32>) -> Result<Vec<u8>> {
        checksums::add(&mut self.metadata, &self.tensors, checksums)?;
        let mut json = to_json(self)?.into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        let length = json.len() as u64;
        ensure!(
            length <= MAX_HEADER_BYTES,
            Checkpoint,
            "the keys and structure take {length} bytes, and a file allows {MAX_HEADER_BYTES}; keep large data in a `Buffer`"
        );
        Ok([&length.to_le_bytes()[..], &json].concat())
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}
