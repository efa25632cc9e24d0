//! The file that holds every record of a run, with its clock time, and only ever grows.
//!
//! A checkpoint has the records too, so that it resumes on its own. But writing a long history at every save would take
//! quadratic time, so once that outweighs the rest, only a run's last checkpoint has them, and the others point here.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::history::now;
use super::{History, Record};
use crate::error::{Error, Result, ensure};
use crate::file::NewFile;

pub(super) const JOURNAL: &str = "history.cbor";
/// So many bytes of records are always in the checkpoint.
const SHORT: usize = 32 << 10;

/// The records that a checkpoint leaves to the journal.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outside {
    /// Of the steps, and of the epochs.
    counts: [usize; 2],
    checksum: u32,
}

pub(super) struct Journal {
    path: PathBuf,
    held: Outside,
    bytes: usize,
}

impl Outside {
    /// Counts in the records that `history` has beyond its own, and gives their entries.
    fn catch_up(&mut self, history: &History) -> Vec<u8> {
        let encode = |value: &(usize, &Record), bytes: &mut Vec<u8>| {
            ciborium::into_writer(value, bytes).expect("numbers and texts can be written to memory");
        };
        let mut entries = Vec::new();
        for (kind, records) in [&history.steps, &history.epochs].into_iter().enumerate() {
            for record in &records[std::mem::replace(&mut self.counts[kind], records.len())..] {
                let mut timeless = Vec::new();
                encode(&(kind, &record.timeless()), &mut timeless);
                self.checksum = self.checksum.wrapping_add(crc32fast::hash(&timeless));
                encode(&(kind, record), &mut entries);
            }
        }
        entries
    }
}

impl Journal {
    pub(super) fn of(folder: &Path) -> Self {
        Self { path: folder.join(JOURNAL), held: Outside::default(), bytes: 0 }
    }

    pub(super) fn restart(&mut self, history: &History) -> Result<()> {
        self.held = Outside::default();
        let entries = self.held.catch_up(history);
        self.bytes = entries.len();
        replace(&self.path, &entries)
    }

    /// Adds the new records. If all of them are long, and take more than `room`, gives what stands for them in a checkpoint.
    pub(super) fn extend(&mut self, history: &History, room: usize) -> Result<Option<Outside>> {
        let entries = self.held.catch_up(history);
        self.bytes += entries.len();
        let file = append(&self.path, &entries)?;
        if self.bytes <= room.max(SHORT) {
            return Ok(None);
        }
        file.sync_data().map_err(|error| Error::io("write", &self.path, error))?;
        Ok(Some(self.held))
    }

    /// Gives a checkpoint's `history` the records that are `outside` it, or else their clock times.
    pub(super) fn complete(&self, history: &mut History, outside: Option<Outside>) -> Result<()> {
        // A run that was killed may have left half an entry.
        let (bytes, mut found) = (std::fs::read(&self.path).unwrap_or_default(), [Vec::new(), Vec::new()]);
        let mut rest = &bytes[..];
        while let Ok((kind @ 0..2, record)) = ciborium::from_reader::<(usize, Record), _>(&mut rest) {
            found[kind].push(record);
        }
        for (kind, (records, mut found)) in
            [&mut history.steps, &mut history.epochs].into_iter().zip(found).enumerate()
        {
            if let Some(outside) = outside {
                found.truncate(outside.counts[kind]);
                *records = found;
                continue;
            }
            for (at, record) in records.iter_mut().enumerate().filter(|it| it.1.time == 0.0) {
                record.time =
                    found.get(at).filter(|it| it.step() == record.step()).map_or_else(now, |it| it.time);
            }
        }
        let mut held = Outside::default();
        held.catch_up(history);
        ensure!(
            outside.is_none_or(|it| it == held),
            Checkpoint,
            "its long history is in {}, which is missing or damaged; bring that file along, or start afresh from its weights \
             with `load_weights`",
            self.path.display()
        );
        Ok(())
    }
}

pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = NewFile::create(path)?;
    file.write(|out| out.write_all(bytes))?;
    file.commit()
}

pub(super) fn append(path: &Path, bytes: &[u8]) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(bytes).map(|()| file))
        .map_err(|error| Error::io("write", path, error))
}
