//! A model's folder in the cache of Python's `huggingface_hub`.
//!
//! `blobs/TAG` holds each file once, and `snapshots/COMMIT/NAME` links to it. `refs/REVISION` holds a commit, and
//! `.no_exist/COMMIT/NAME` records a file that the model lacks.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::file::{NewFile, folder_of};

/// What the Hub says of a file.
pub(super) struct Listing {
    pub(super) commit: String,
    pub(super) tag: String,
    pub(super) size: Option<u64>,
    /// Whether the tag is the SHA-256 of the content, as a large file's is.
    pub(super) is_digest: bool,
}

pub(super) fn is_commit(revision: &str) -> bool {
    is_hex(revision, 40)
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|it| it.is_ascii_hexdigit())
}

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(super) fn commit_of(&self, revision: &str) -> Option<String> {
        let saved = fs::read_to_string(self.folder.join("refs").join(revision));
        Some(saved.as_deref().unwrap_or(revision).trim().to_owned()).filter(|it| is_commit(it))
    }

    /// `Some(None)` if the commit is known to lack the file.
    pub(super) fn find(&self, commit: &str, name: &str) -> Option<Option<PathBuf>> {
        let path = Some(self.path("snapshots", commit, name)).filter(|it| it.is_file());
        (path.is_some() || self.path(".no_exist", commit, name).exists()).then_some(path)
    }

    /// The two notes serve only later work offline, so a cache that cannot be written does without them.
    pub(super) fn note_commit(&self, revision: &str, commit: &str) {
        if self.commit_of(revision).as_deref() != Some(commit) {
            _ = note(&self.folder.join("refs").join(revision), commit);
        }
    }

    pub(super) fn note_absent(&self, commit: &str, name: &str) {
        if self.find(commit, name).is_none() {
            _ = note(&self.path(".no_exist", commit, name), "");
        }
    }

    /// The path of a file, which `download` writes unless it is here whole.
    pub(super) fn keep(
        &self,
        listing: &Listing,
        name: &str,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<PathBuf> {
        let Listing { commit, tag, size, .. } = listing;
        let is_whole = |path: &Path| path.metadata().is_ok_and(|it| size.is_none_or(|size| it.len() == size));
        let (link, blob) = (self.path("snapshots", commit, name), self.folder.join("blobs").join(tag));
        if is_whole(&link) {
            return Ok(link);
        }
        let io = |error| Error::io("write to the cache", &self.folder, error);
        [&self.locks, folder_of(&link), folder_of(&blob)]
            .into_iter()
            .try_for_each(fs::create_dir_all)
            .map_err(io)?;
        // Other processes wait here for the one that downloads.
        let lock = File::create(self.locks.join(format!("{tag}.lock"))).map_err(io)?;
        // Some network file systems have no locks.
        let owner = lock
            .lock()
            .map_or_else(|_| format!("{:x}.", RandomState::new().hash_one(tag)), |()| String::new());
        if !is_whole(&blob) && !is_whole(&link) {
            let partial = blob.with_added_extension(format!("{owner}incomplete"));
            let mut file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(&partial)
                .map_err(io)?;
            download(&mut file).inspect_err(|_| _ = fs::remove_file(&partial))?;
            file.sync_all().and_then(|()| fs::rename(&partial, &blob)).map_err(io)?;
        }
        if !is_whole(&link) {
            _ = fs::remove_file(&link);
            let way_up = "../".repeat(name.split('/').count() + 1);
            symlink(&format!("{way_up}blobs/{tag}"), &link)
                .or_else(|_| fs::hard_link(&blob, &link))
                .or_else(|_| fs::rename(&blob, &link))
                .map_err(io)?;
        }
        Ok(link)
    }

    fn path(&self, kind: &str, commit: &str, name: &str) -> PathBuf {
        self.folder.join(kind).join(commit).join(name)
    }
}

fn note(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(folder_of(path))?;
    let mut file = NewFile::create(path)?;
    file.write(|out| out.write_all(text.as_bytes()))?;
    file.commit()
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Windows lets few users make one.
#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
