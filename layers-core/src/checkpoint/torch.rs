//! PyTorch's own files. The `pytorch-reader` crate reads their pickles as data, and runs nothing in them.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use indexmap::IndexMap;
use pytorch_reader::{DType, PickleValue, PytorchMetadata, PytorchReader};
use safetensors::Dtype as Stored;
use zip::ZipArchive;

use super::archive::Archive;
use super::entry::{Entry, Place};
use crate::error::{Error, Result, ensure, err};
use crate::file::open_file;
use crate::sorting::Order;

/// A view can repeat its storage any number of times, and so make a small file fill the memory. Real
/// files repeat little: `expand`ed position ids or masks. Deflate itself packs at most about 1,000 to 1.
const MAX_EXPANSION: u64 = 1024;
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 26;
/// How much of a pickle is searched. It holds no tensor's values, so a real one is far smaller.
const MAX_PICKLE_BYTES: u64 = 1 << 28;

/// Nested dictionaries and lists give dotted keys, as in `state_dict.fc.weight`.
pub(super) fn open(path: &Path) -> Result<Archive<'static>> {
    let reader = PytorchReader::new(path).map_err(unreadable)?;
    require_distinct_keys(PytorchReader::read_pickle_data(path, None).map_err(unreadable)?)?;
    require_no_lazy_sign(&pickle(path, reader.metadata())?)?;
    let mut tensors: Vec<_> = reader.into_tensors().into_iter().collect();
    tensors.order_by(|a, b| a.0.cmp(&b.0));

    let (file_size, mut entries, mut total) = (path.metadata()?.len(), IndexMap::new(), 0_u64);
    for (key, tensor) in tensors {
        let entry = Entry::new(&key, stored(tensor.dtype()), tensor.shape().to_vec(), Place::Torch(tensor))?;
        total = total.saturating_add(entry.byte_count() as u64);
        ensure!(
            total <= file_size.saturating_mul(MAX_EXPANSION).max(ALWAYS_ALLOWED_BYTES),
            Checkpoint,
            "it is corrupt: `{key}` is {:?}, which a file of {file_size} bytes cannot hold",
            entry.sizes()
        );
        entries.insert(key, entry);
    }
    Ok(Archive::new(entries, IndexMap::new()))
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    err!(
        Checkpoint,
        "it is not a dictionary of dense tensors that `torch.save` wrote, or is truncated or corrupt: {why}"
    )
}

/// The reader would keep either one of `{"a.b": x, "a": {"b": y}}`.
fn require_distinct_keys(root: PickleValue) -> Result<()> {
    let (mut pending, mut keys) = (vec![(None::<String>, root)], HashSet::new());
    while let Some((path, value)) = pending.pop() {
        let inner =
            |key: String| Some(path.as_ref().map_or_else(|| key.clone(), |path| format!("{path}.{key}")));
        match value {
            PickleValue::Dict(entries) => {
                pending.extend(entries.into_iter().map(|(key, item)| (inner(key), item)))
            }
            PickleValue::List(items) => {
                let may_hold_tensors = |item: &PickleValue| {
                    matches!(item, PickleValue::Dict(_) | PickleValue::List(_) | PickleValue::Unsupported(_))
                };
                let items = items.into_iter().enumerate().filter(|(_, item)| may_hold_tensors(item));
                pending.extend(items.map(|(index, item)| (inner(index.to_string()), item)));
            }
            PickleValue::Unsupported(kind) if kind == "torch.Tensor" => {
                let key = path.unwrap_or_default();
                ensure!(
                    keys.insert(key.clone()),
                    Checkpoint,
                    "two of its tensors have the key `{key}`; save them under different keys"
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// The bytes that describe the tensors. The tar format is older than anything that is looked for in them.
fn pickle(path: &Path, metadata: &PytorchMetadata) -> Result<Vec<u8>> {
    let (file, mut pickle) = (open_file(path)?, Vec::new());
    if metadata.is_modern_format() {
        let mut archive = ZipArchive::new(file).map_err(unreadable)?;
        let index = archive.file_names_raw().position(|name| name.ends_with(b"data.pkl"));
        if let Some(index) = index {
            let entry = archive.by_index(index).map_err(unreadable)?;
            entry.take(MAX_PICKLE_BYTES).read_to_end(&mut pickle).map_err(unreadable)?;
        }
    } else if metadata.is_legacy_format() {
        // The values follow the pickles.
        let length = file.metadata()?.len().saturating_sub(metadata.total_data_size.unwrap_or(0) as u64);
        file.take(length.min(MAX_PICKLE_BYTES)).read_to_end(&mut pickle).map_err(unreadable)?;
    }
    Ok(pickle)
}

/// PyTorch may keep a tensor's negation as `{"neg": True}`, the last argument of the call that rebuilds it. The
/// reader passes over that, and would give the values with the wrong sign.
fn require_no_lazy_sign(pickle: &[u8]) -> Result<()> {
    /// What follows `opcodes` and the note that the pickle may take of their result.
    fn after<'a>(bytes: &'a [u8], opcodes: &[u8]) -> Option<&'a [u8]> {
        match bytes.strip_prefix(opcodes)? {
            [0x94, rest @ ..] | [b'q', _, rest @ ..] | [b'r', _, _, _, _, rest @ ..] | rest => Some(rest),
        }
    }

    // The key, then `True`, which protocol 1 writes as text, set the item, close the tuple of arguments, and call.
    let is_flag = |at: usize| {
        let value = after(&pickle[at..], b"neg")?;
        after(after(value, b"\x88st").or_else(|| after(value, b"I01\nst"))?, b"R")
    };
    ensure!(
        (0..pickle.len()).find_map(is_flag).is_none(),
        Checkpoint,
        "a tensor in it has a lazy sign, as from `_neg_view()`; save its `resolve_neg()` instead"
    );
    Ok(())
}

fn stored(dtype: DType) -> Stored {
    match dtype {
        DType::F64 => Stored::F64,
        DType::F32 => Stored::F32,
        DType::F16 => Stored::F16,
        DType::BF16 => Stored::BF16,
        DType::I64 => Stored::I64,
        DType::I32 => Stored::I32,
        DType::I16 => Stored::I16,
        DType::I8 => Stored::I8,
        DType::U64 => Stored::U64,
        DType::U32 => Stored::U32,
        DType::U16 => Stored::U16,
        DType::U8 => Stored::U8,
        DType::Bool => Stored::BOOL,
    }
}
