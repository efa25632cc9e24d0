//! The files of a run.
//!
//! The checkpoint holds the whole history, and the history files are made from it. So whenever a run was
//! killed, they come out as an unbroken run's.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::history::csv;
use super::{History, Record, events, plot};
use crate::checkpoint::{Extras, save_resumable};
use crate::error::{Error, Result, bail};
use crate::file::NewFile;
use crate::module::Module;

pub(super) const LATEST: &str = "latest.safetensors";
pub(super) const BEST: &str = "best.safetensors";
const EPOCHS: &str = "history.csv";
const STEPS: &str = "steps.csv";
const PLOT: &str = "history.svg";
const EVENTS: &str = "events.out.tfevents.layers";
/// The checkpoint is first, so that a run that is half moved away is never resumed.
const FILES: [&str; 6] = [LATEST, BEST, EPOCHS, STEPS, PLOT, EVENTS];

pub(super) struct Folder {
    path: PathBuf,
    /// The system lets go of it however the process ends.
    lock: File,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let io = |error| Error::io("write to the folder", path, error);
        fs::create_dir_all(path).map_err(io)?;
        // Windows cannot lock a file that is open only for appending.
        let lock =
            File::options().create(true).read(true).append(true).open(path.join(".lock")).map_err(io)?;
        // Some network file systems have no locks, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(Io, "another run is writing to {}; wait for it, or choose another folder", path.display());
        }
        Ok(Self { path: path.into(), lock })
    }

    /// Moves the files of an earlier run, if there are any, and tells where to.
    pub(super) fn set_aside(&self) -> Result<Option<PathBuf>> {
        let present: Vec<_> = FILES.into_iter().filter(|name| self.path.join(name).exists()).collect();
        if present.is_empty() {
            return Ok(None);
        }
        let name = |number: usize| self.path.join(format!("previous-{number}"));
        let previous = name((1..).take_while(|&number| name(number).exists()).count() + 1);
        let relocate = || -> io::Result<()> {
            fs::create_dir_all(&previous)?;
            present.iter().try_for_each(|name| fs::rename(self.path.join(name), previous.join(name)))
        };
        relocate().map_err(|error| Error::io("move the last run to", &previous, error))?;
        Ok(Some(previous))
    }

    /// Unlike `save`, this also takes a model that cannot be rebuilt.
    pub(super) fn write_best(&self, model: &dyn Module, leaves_out_frozen: bool) -> Result<()> {
        save_resumable(model, &self.path.join(BEST), &Extras { leaves_out_frozen, ..Extras::default() })
    }

    pub(super) fn write_history(&self, history: &History) -> Result<()> {
        self.replace(EPOCHS, csv(&history.epochs).as_bytes())?;
        self.replace(STEPS, csv(&history.steps).as_bytes())?;
        self.replace(PLOT, plot::svg(history).as_bytes())
    }

    /// Drops the events of steps that came after the checkpoint.
    pub(super) fn restart_events(&self, history: &History) -> Result<()> {
        self.replace(EVENTS, &events::file(history))
    }

    /// TensorBoard follows a file as it grows, so this one is not replaced during a run.
    pub(super) fn append_event(&self, group: &str, record: &Record) -> Result<()> {
        let path = self.path.join(EVENTS);
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(&events::event(group, record)))
            .map_err(|error| Error::io("write", &path, error))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut file = NewFile::create(&self.path.join(name))?;
        file.write(|out| out.write_all(bytes))?;
        file.commit()
    }
}

impl Drop for Folder {
    /// Closing the file would not do: a child process that is just starting holds a copy of it.
    fn drop(&mut self) {
        self.lock.unlock().ok();
    }
}
