//! Telling what a file is from its first bytes, and opening it as named tensors.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::archive::Archive;
use super::content::Content;
use super::torch::Container;
use super::{header, shards, torch};
use crate::error::{Error, Result, bail, err};
use crate::file::open_file;

enum Format {
    Safetensors,
    Torch(Container),
    Index,
}

pub(super) fn open(path: &Path) -> Result<Archive<'static>> {
    if path.is_dir() { open_as(&weights_in(path)?, true) } else { open_as(path, true) }
}

/// What published models call their weights, the best first.
pub(crate) const WEIGHT_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

fn weights_in(folder: &Path) -> Result<PathBuf> {
    WEIGHT_FILES.iter().map(|name| folder.join(name)).find(|path| path.exists()).ok_or_else(|| {
        err!(
            Io,
            "cannot load {}: it is a folder with no {}; name the file",
            folder.display(),
            WEIGHT_FILES.join(" or ")
        )
    })
}

/// An index that could name another could name itself.
fn open_shard(path: &Path) -> Result<Archive<'static>> {
    open_as(path, false)
}

fn open_as(path: &Path, may_be_index: bool) -> Result<Archive<'static>> {
    let mut file = Content::of_file(open_file(path)?).map_err(|error| Error::io("read", path, error))?;
    let archive = detect(&file).and_then(|format| match format {
        Format::Safetensors => header::open(file),
        Format::Torch(container) => torch::open(file, container),
        Format::Index if may_be_index => shards::open(path, &mut file, open_shard),
        Format::Index => bail!(Checkpoint, "it is a JSON file, not a shard of weights"),
    });
    named(archive, path.display().to_string())
}

pub(super) fn open_bytes(bytes: &[u8]) -> Result<Archive<'_>> {
    let content = Content::of_bytes(bytes);
    let archive = detect(&content).and_then(|format| match format {
        Format::Safetensors => header::open(content),
        Format::Torch(container) => torch::open(content, container),
        Format::Index => bail!(Checkpoint, "it is JSON; an index of shards is loaded by its path"),
    });
    named(archive, "the file in memory".into())
}

/// Only a safetensors file can hold a model, so a program that rebuilds one need not carry the other readers.
pub(super) fn open_model_bytes(bytes: &[u8]) -> Result<Archive<'_>> {
    let archive = match OTHER_FORMATS.iter().find(|(mark, _)| bytes.starts_with(mark)) {
        _ if is_safetensors(bytes) => header::open(Content::of_bytes(bytes)),
        Some((_, what)) => Err(err!(Checkpoint, "it is {what}")),
        None => Err(err!(
            Checkpoint,
            "it is not what `save` writes; for other weights, build the model, and call `load_weights_from_bytes`"
        )),
    };
    named(archive, "the file in memory".into())
}

fn named(archive: Result<Archive<'_>>, origin: String) -> Result<Archive<'_>> {
    let archive = archive.map_err(|error| error.context(format_args!("cannot load {origin}")))?;
    Ok(Archive { origin, ..archive })
}

/// Files that are easily taken for weights, by their first bytes.
const OTHER_FORMATS: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "a Git LFS pointer, not the weights that it stands for; fetch them with `git lfs pull`",
    ),
    (
        b"<",
        "a web page, not weights; download the file itself (on huggingface.co, under `/resolve/`, not `/blob/`)",
    ),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"GGUF", "a GGUF file; use the model's safetensors or PyTorch weights"),
    (b"\x89HDF", "an HDF5 file; use the model's safetensors or PyTorch weights"),
    (b"\x93NUMPY", "a NumPy array; open it with `Npy`"),
];

/// The length of the header, and its first character.
fn is_safetensors(start: &[u8]) -> bool {
    start.get(4..9) == Some(b"\0\0\0\0{")
}

fn detect(file: &Content<'_>) -> Result<Format> {
    let mut start = Vec::new();
    file.at(0).take(512).read_to_end(&mut start)?;
    // First, since the length that such a file begins with can look like any other format's mark.
    if is_safetensors(&start) {
        return Ok(Format::Safetensors);
    }
    let (text, _, is_binary) = encoding_rs::UTF_8.decode(&start);
    let text = text.trim_start();
    let begins_with = |mark: &[u8]| start.starts_with(mark) || text.as_bytes().starts_with(mark);
    let is_tar = start.get(257..262) == Some(b"ustar");
    match &start[..] {
        [] => bail!(Checkpoint, "it is empty"),
        short if short.len() < 9 => bail!(Checkpoint, "it is truncated: it has only {} bytes", short.len()),
        // A damaged length is the header's to report.
        [_, _, _, _, _, _, _, _, b'{', b'"', ..] if start[..8].contains(&0) || is_binary => {
            Ok(Format::Safetensors)
        }
        [b'P', b'K', 3, 4, ..] => Ok(Format::Torch(Container::Zip)),
        // Its magic number, which pickles before protocol 2 have as text.
        [0x80, 2..=5, ..] | [b'L', b'1', b'1', b'9', b'5', ..] => Ok(Format::Torch(Container::Stream)),
        _ if is_tar => Ok(Format::Torch(Container::Tar)),
        _ if text.starts_with('{') => Ok(Format::Index),
        _ => match OTHER_FORMATS.iter().find(|(mark, _)| begins_with(mark)) {
            Some((_, what)) => bail!(Checkpoint, "it is {what}"),
            None => bail!(
                Checkpoint,
                "it is corrupt, or not a safetensors file, a PyTorch file or an index of shards: it begins with \"{}\"",
                start[..start.len().min(32)].escape_ascii()
            ),
        },
    }
}
