//! The three ways in which PyTorch has put a pickle and its storages in a file.

use std::collections::HashMap;
use std::io::{self, Read};

use zip::ZipArchive;
use zip::read::{ArchiveOffset, Config};

use super::calls::{TorchFile, corrupt, stored_as, width};
use super::pickle::{Pickle, Value, invalid};
use super::storage::{Storage, with_entry};
use super::view::View;
use crate::checkpoint::content::Content;
use crate::checkpoint::entry::MAX_AXES;
use crate::error::{Result, err};

#[derive(Clone, Copy)]
pub(crate) enum Container {
    /// Since PyTorch 1.6.
    Zip,
    /// Pickles, and then the storages.
    Stream,
    /// Before PyTorch 0.1.10, which torchvision's first published weights are from.
    Tar,
}

impl Container {
    pub(super) fn open(self, content: Content<'_>) -> Result<TorchFile<'_>> {
        let pickle = Pickle::new(content.size());
        let mut file =
            TorchFile { pickle, root: Value::Other, storages: HashMap::new(), listed: HashMap::new() };
        let read = match self {
            Self::Zip => read_zip(&mut file, content),
            Self::Stream => read_stream(&mut file, content),
            Self::Tar => read_tar(&mut file, content),
        };
        read.map(|()| file).map_err(|why| match why.raw_os_error() {
            Some(_) => why.into(),
            None => err!(Checkpoint, "it is not what `torch.save` writes, or is truncated or corrupt: {why}"),
        })
    }
}

fn read_zip<'a>(file: &mut TorchFile<'a>, content: Content<'a>) -> io::Result<()> {
    let size = content.size();
    // Left to search, `zip` overlooks PyTorch's ZIP64 records, and skips a first entry that is just as long as they are.
    let mut zip = ZipArchive::with_config(Config { archive_offset: ArchiveOffset::Known(0) }, content)?;
    let names: Vec<_> = zip.file_names_raw().map(<[u8]>::to_vec).collect();
    let folders =
        names.iter().enumerate().filter_map(|(index, name)| Some((name.strip_suffix(b"data.pkl")?, index)));
    let (folder, index) = (folders.filter(|(folder, _)| folder.is_empty() || folder.ends_with(b"/")))
        .min_by_key(|(folder, _)| folder.len())
        .ok_or_else(|| {
            invalid("it is a zip archive with no data.pkl; unpack it, or open a .npz file with `Npz`")
        })?;
    with_entry(&mut zip, index, &mut |entry| file.pickle.read(entry).map(|(root, _)| file.root = root))?;
    for (index, name) in names.iter().enumerate() {
        match name.strip_prefix(folder).unwrap_or_default() {
            b"byteorder" => with_entry(&mut zip, index, &mut |entry| {
                let mut order = Vec::new();
                entry.take(6).read_to_end(&mut order)?;
                if order == b"little" {
                    Ok(())
                } else {
                    Err(invalid("it is big-endian; save it as safetensors"))
                }
            })?,
            [b'd', b'a', b't', b'a', b'/', key @ ..] => {
                file.storages
                    .insert(String::from_utf8_lossy(key).into(), Storage::zipped(&zip, index, size)?);
            }
            _ => {}
        }
    }
    Ok(())
}

fn read_stream<'a>(file: &mut TorchFile<'a>, content: Content<'a>) -> io::Result<()> {
    const PROTOCOL_VERSION: Value = Value::Int(1001);
    let mut input = Sequence(content);
    let magic_number = input.pickle(&mut file.pickle)?;
    if magic_number != Value::Other || input.pickle(&mut file.pickle)? != PROTOCOL_VERSION {
        return Err(invalid("it is a plain pickle; load it in Python, and write it with `torch.save`"));
    }
    let _system = input.pickle(&mut file.pickle)?;
    file.root = input.pickle(&mut file.pickle)?;
    let (keys, pickle) = (input.pickle(&mut file.pickle)?, &file.pickle);
    let mut classes = HashMap::new();
    for id in pickle.persistent_ids() {
        if let &[_, class, key, _, _, ..] = pickle.items(id) {
            classes.entry(pickle.text(key)).or_insert(class);
        }
    }
    for key in pickle.items(keys).iter().map(|key| pickle.text(*key)) {
        let class = classes.get(&key).and_then(|class| pickle.global(*class));
        file.storages.insert(key.ok_or_else(misfit)?.into(), input.storage(class)?);
    }
    Ok(())
}

fn read_tar<'a>(file: &mut TorchFile<'a>, content: Content<'a>) -> io::Result<()> {
    let (mut tar, mut starts) = (tar::Archive::new(content.clone()), HashMap::new());
    for entry in tar.entries_with_seek()? {
        let entry = entry?;
        let name = entry.path()?.file_name().map(|name| name.to_string_lossy().into_owned());
        starts.insert(name.unwrap_or_default(), entry.raw_file_position());
    }
    let member = |name: &str| {
        let start = starts.get(name).ok_or_else(|| invalid("it is a tar archive of other files; unpack it"));
        start.map(|start| Sequence(content.at(*start)))
    };
    let (pickle, mut storages) = (&mut file.pickle, HashMap::new());

    let mut input = member("storages")?;
    for _ in 0..input.pickle(pickle)?.size().ok_or_else(misfit)? {
        let [key, _location, class] = input.tuple(pickle)?;
        storages.insert(key, (input.storage(pickle.global(class))?, class, 0_u64));
    }
    let parts = input.pickle(pickle)?;
    for part in pickle.items(parts) {
        let &[key, whole, offset, _size] = pickle.items(*part) else { return Err(misfit()) };
        let ((storage, class, _), offset) =
            storages.get(&whole).cloned().zip(offset.size()).ok_or_else(misfit)?;
        storages.insert(key, (storage, class, offset));
    }

    let mut input = member("tensors")?;
    for _ in 0..input.pickle(pickle)?.size().ok_or_else(misfit)? {
        let [key, storage, _class] = input.tuple(pickle)?;
        // Its upper half is padding.
        let axes = Some(input.number()? as u32 as usize).filter(|it| *it <= MAX_AXES).ok_or_else(misfit)?;
        let mut numbers = || -> io::Result<Vec<usize>> {
            (0..axes).map(|_| input.number()?.try_into().map_err(|_| misfit())).collect()
        };
        let (sizes, strides, offset) = (numbers()?, numbers()?, input.number()?);
        let (storage, class, start) = storages.get(&storage).cloned().ok_or_else(misfit)?;
        let view = stored_as(pickle.global(class).unwrap_or_default()).and_then(|stored| {
            View::new(storage, stored, start.saturating_add(offset), sizes, strides).ok_or_else(corrupt)
        });
        file.listed.insert(pickle.name(key).ok_or_else(misfit)?, view);
    }
    file.root = member("pickle")?.pickle(pickle)?;
    Ok(())
}

fn misfit() -> io::Error {
    invalid("its lists of storages and tensors do not fit together")
}

/// Pickles, numbers and storages, one after another.
struct Sequence<'a>(Content<'a>);

impl<'a> Sequence<'a> {
    fn pickle(&mut self, pickle: &mut Pickle) -> io::Result<Value> {
        let (value, length) = pickle.read(&mut self.0.clone())?;
        self.0 = self.0.at(self.0.position() + length);
        Ok(value)
    }

    fn tuple(&mut self, pickle: &mut Pickle) -> io::Result<[Value; 3]> {
        let tuple = self.pickle(pickle)?;
        pickle.items(tuple).try_into().map_err(|_| misfit())
    }

    fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn storage(&mut self, class: Option<&str>) -> io::Result<Storage<'a>> {
        let size = self.number()?.saturating_mul(class.and_then(width).ok_or_else(misfit)?);
        let storage = Storage::plain(self.0.clone(), size)?;
        self.0 = self.0.at(self.0.position() + size);
        Ok(storage)
    }
}
