//! Opening files, and replacing them so that a failure leaves the old one whole.

mod access;
mod publish;
mod temporary;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result, ensure};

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
            ensure!(
                !is_published(&target),
                Io,
                "cannot write {}: it is a published file in the Hub's cache, which other programs read; choose another path",
                path.display()
            );
            ensure!(!old.permissions().readonly(), Io, "cannot write {}: it is read-only", path.display());
        }
        let peers: Vec<_> = peers.iter().filter_map(|&peer| Some((peer, peer.metadata().ok()?))).collect();
        let file = temporary::create_in(folder_of(&target), &|path| access::create_like(path, &peers))
            .map_err(io)?;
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
        self.write(|out| out.flush().and_then(|()| publish::sync(out.get_ref().as_file())))
    }

    /// Syncs the file, and puts it in place of the old one.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.sync()?;
        let Self { writer, shown, target } = self;
        let io = |error| Error::io("write", &shown, error);
        let mut file = writer.into_inner().map_err(|error| io(error.into_error()))?;
        publish::rename(file.path(), &target).map_err(io)?;
        file.disable_cleanup(true);
        // This makes the new name survive a power cut. Not every system can sync a folder.
        File::open(folder_of(&target)).and_then(|folder| publish::sync(&folder)).ok();
        Ok(())
    }
}

/// Whether a file is among a model's downloads in the cache of `huggingface_hub`.
fn is_published(target: &Path) -> bool {
    let names = Vec::from_iter(target.iter().map(|it| it.to_string_lossy()));
    names.windows(2).any(|it| it[0].starts_with("models--") && ["blobs", "snapshots"].contains(&&*it[1]))
}

pub(crate) fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
