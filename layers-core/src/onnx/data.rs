//! The file of weights beside a model, and replacing the two so that whatever is on the disk is a pair.
//!
//! Renaming the model is what publishes a pair, so its data must by then be under a name that the old model does
//! not use. Where the old one uses the usual name, a spare pair stands in while that file is replaced.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use prost::Message;

use super::proto::StoredModel;
use crate::error::{Error, Result, err};
use crate::file::{NewFile, folder_of};

const USUAL: &str = ".data";
const SPARE: &str = ".layers-spare.data";

/// The path of a model, and the data files that are there already.
pub(super) struct Destination<'a> {
    model: &'a Path,
    /// The suffix of the data file that the old model refers to.
    in_use: Option<&'static str>,
    /// Keeps two exports from taking turns at the steps, which could mix their files.
    lock: Option<File>,
}

impl<'a> Destination<'a> {
    pub(super) fn open(model: &'a Path, has_data: bool) -> Self {
        let had_data = [USUAL, SPARE].iter().any(|suffix| beside(model, suffix).exists());
        let folder = std::path::absolute(model).and_then(|model| File::open(folder_of(&model)));
        // Not every system can lock a folder, which is no reason not to export.
        let lock = folder.ok().filter(|folder| (has_data || had_data) && folder.lock().is_ok());
        let refers_to = |suffix: &&str| {
            let data = beside(model, suffix);
            data.exists() && locations(model).iter().any(|it| data.file_name() == Some(it.as_ref()))
        };
        Self { model, in_use: [USUAL, SPARE].into_iter().find(refers_to), lock }
    }

    /// The name and the file for the data of each pair to publish, in order.
    pub(super) fn data_files(&self) -> Result<Vec<(String, NewFile)>> {
        let suffixes = if self.in_use == Some(USUAL) { &[SPARE, USUAL][..] } else { &[USUAL] };
        let old_data = beside(self.model, self.in_use.unwrap_or(USUAL));
        let create = |suffix: &&str| {
            let path = beside(self.model, suffix);
            let name = path.file_name().and_then(|name| name.to_str());
            let name = name.ok_or_else(|| {
                err!(Io, "cannot write {}: ONNX needs a file name in UTF-8", path.display())
            })?;
            Ok((name.to_owned(), NewFile::create_like(&path, &[self.model, &old_data])?))
        };
        suffixes.iter().map(create).collect()
    }

    /// Puts `files` in place, in order, and deletes the data that nothing refers to any more.
    pub(super) fn publish(self, mut files: Vec<NewFile>, has_data: bool) -> Result<()> {
        // All are whole before any replaces an old one.
        files.iter_mut().try_for_each(NewFile::sync)?;
        files.into_iter().try_for_each(NewFile::commit)?;
        let unused = if self.in_use.is_some() && !has_data { &[USUAL, SPARE][..] } else { &[SPARE] };
        for path in unused.iter().map(|suffix| beside(self.model, suffix)).filter(|path| path.is_file()) {
            fs::remove_file(&path).map_err(|error| Error::io("delete the old", &path, error))?;
        }
        Ok(())
    }
}

impl Drop for Destination<'_> {
    /// A child process that is just starting holds a copy of the handle, so closing it would not do.
    fn drop(&mut self) {
        self.lock.iter().for_each(|folder| drop(folder.unlock()));
    }
}

fn beside(model: &Path, suffix: &str) -> PathBuf {
    let mut path = model.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The files that the model at `path` keeps its weights in. Anything that is no model has none.
fn locations(path: &Path) -> Vec<String> {
    let bytes = path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default();
    let tensors = StoredModel::decode(&bytes[..]).unwrap_or_default().graph.initializer;
    let entries = tensors.into_iter().flat_map(|tensor| tensor.external_data);
    entries.filter(|entry| entry.key == "location").map(|entry| entry.value).collect()
}
