//! The files of a run.
//!
//! The history files are made anew from the checkpoint's history when a run starts, and then only grow. So whenever a run
//! was killed, they come out as an unbroken run's.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::history::{csv_header, csv_rows, names};
use super::journal::{JOURNAL, Journal, append, replace};
use super::{History, Record, events, plot};
use crate::checkpoint::{Extras, save_resumable};
use crate::error::{Error, Result, bail};
use crate::module::Module;

pub(super) const LATEST: &str = "latest.safetensors";
pub(super) const BEST: &str = "best.safetensors";
pub(super) const BEST_MARK_KEY: &str = "training.best";
const EPOCHS: &str = "history.csv";
const STEPS: &str = "steps.csv";
const PLOT: &str = "history.svg";
const EVENTS: &str = "events.out.tfevents.layers";
/// The checkpoint is first, so that a run that is half moved away is never resumed.
const FILES: [&str; 7] = [LATEST, BEST, JOURNAL, EPOCHS, STEPS, PLOT, EVENTS];

pub(super) struct Folder {
    path: PathBuf,
    /// The system lets go of it however the process ends.
    lock: File,
    pub(super) journal: Journal,
    /// The number of rows and the columns of each table.
    tables: [(usize, IndexSet<String>); 2],
    /// The number of records in the chart.
    plotted: Option<usize>,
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
        Ok(Self {
            path: path.into(),
            lock,
            journal: Journal::of(path),
            tables: Default::default(),
            plotted: None,
        })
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
    pub(super) fn write_best(&self, model: &dyn Module, mark: &str, leaves_out_frozen: bool) -> Result<()> {
        let metadata = [(BEST_MARK_KEY.into(), mark.into())].into();
        save_resumable(
            model,
            &self.path.join(BEST),
            &Extras { metadata, leaves_out_frozen, ..Extras::default() },
        )
    }

    /// Makes the history files anew, without what came after the checkpoint.
    pub(super) fn restart(&mut self, history: &History) -> Result<()> {
        self.journal.restart(history)?;
        replace(&self.path.join(EVENTS), &events::file(history))?;
        self.write_history(history, true)
    }

    /// Adds the new records. Unless it `redraws`, the chart waits until they are an eighth of all, which keeps the cost linear.
    pub(super) fn write_history(&mut self, history: &History, redraws: bool) -> Result<()> {
        for ((rows, columns), (name, records)) in
            self.tables.iter_mut().zip([(EPOCHS, &history.epochs), (STEPS, &history.steps)])
        {
            let (path, new, width) = (self.path.join(name), &records[*rows..], columns.len());
            columns.extend(names(new).into_iter().map(String::from));
            if self.plotted.is_none() || columns.len() > width || !path.exists() {
                replace(&path, (csv_header(columns) + &csv_rows(records, columns)).as_bytes())?;
            } else {
                append(&path, csv_rows(new, columns).as_bytes())?;
            }
            *rows = records.len();
        }
        let count = history.epochs.len() + history.steps.len();
        if self.plotted.is_none_or(|plotted| count > plotted + if redraws { 0 } else { plotted / 8 }) {
            replace(&self.path.join(PLOT), plot::svg(history).as_bytes())?;
            self.plotted = Some(count);
        }
        Ok(())
    }

    /// TensorBoard follows a file as it grows, so this one is not replaced during a run.
    pub(super) fn append_event(&self, group: &str, record: &Record) -> Result<()> {
        append(&self.path.join(EVENTS), &events::event(group, record)).map(drop)
    }
}

impl Drop for Folder {
    /// Closing the file would not do: a child process that is just starting holds a copy of it.
    fn drop(&mut self) {
        self.lock.unlock().ok();
    }
}
