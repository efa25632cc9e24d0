//! Opening files, and replacing them so that a failure leaves the old one whole.

mod access;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result, ensure};

/// How the name of a file that is being written begins and ends.
const TEMPORARY: (&str, &str) = (".layers-", ".tmp");

/// Opens a regular file. A pipe is refused, as opening one may wait forever and it cannot be read twice.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    let io = |error| Error::io("read", path, error);
    require_regular("read", path, &path.metadata().map_err(io)?)?;
    File::open(path).map_err(io)
}

fn require_regular(action: &str, path: &Path, metadata: &std::fs::Metadata) -> Result<()> {
    let kind = if metadata.is_dir() { "folder" } else { "pipe or device" };
    ensure!(metadata.is_file(), Io, "cannot {action} {}: it is a {kind}, not a file", path.display());
    Ok(())
}

/// A file that is written under a temporary name, and deleted if dropped before [`commit`](Self::commit).
pub(crate) struct NewFile {
    writer: BufWriter<NamedTempFile>,
    /// As the user gave it, for errors.
    shown: PathBuf,
    target: PathBuf,
}

impl NewFile {
    /// It has the owners and permissions of the file that it will replace.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::create_like(path, &[path])
    }

    /// It is no more open than any of those `peers` that exist.
    pub(crate) fn create_like(path: &Path, peers: &[&Path]) -> Result<Self> {
        let io = |error| Error::io("write", path, error);
        let names_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!names_folder, Io, "cannot write {}: it is a folder, not a file", path.display());
        // A symbolic link stays one, and the file that it names is replaced.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(io)?;
        if let Ok(old) = target.metadata() {
            require_regular("write", path, &old)?;
            ensure!(!old.permissions().readonly(), Io, "cannot write {}: it is read-only", path.display());
        }
        let peers: Vec<_> = peers.iter().filter_map(|&peer| Some((peer, peer.metadata().ok()?))).collect();
        // Not `tempfile_in`, whose files only their owner can read.
        let file = tempfile::Builder::new()
            .prefix(TEMPORARY.0)
            .suffix(TEMPORARY.1)
            .make_in(folder_of(&target), |temporary| access::create_like(temporary, &peers))
            .map_err(io)?;
        // Tells `remove_abandoned` that its writer is alive.
        file.as_file().try_lock().ok();
        Ok(Self { writer: BufWriter::new(file), shown: path.into(), target })
    }

    pub(crate) fn write(
        &mut self,
        write: impl FnOnce(&mut BufWriter<NamedTempFile>) -> io::Result<()>,
    ) -> Result<()> {
        write(&mut self.writer).map_err(|error| Error::io("write", &self.shown, error))
    }

    /// Puts all that was written on the disk.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.write(|out| out.flush().and_then(|()| out.get_ref().as_file().sync_all()))
    }

    /// Syncs the file, and puts it in place of the old one.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.sync()?;
        let Self { writer, shown, target } = self;
        let io = |error| Error::io("write", &shown, error);
        let file = writer.into_inner().map_err(|error| io(error.into_error()))?;
        file.persist(&target).map_err(|error| io(error.error))?;
        // This makes the new name survive a power cut. Not every system can sync a folder.
        File::open(folder_of(&target)).and_then(|folder| folder.sync_all()).ok();
        Ok(())
    }
}

/// Deletes what processes that were killed in the middle of a [`NewFile`] left in `folder`.
pub(crate) fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_ours = name.starts_with(TEMPORARY.0) && name.ends_with(TEMPORARY.1);
        if is_ours && open_file(&entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

pub(crate) fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
