//! The scores of a run.

use std::fmt;
use std::ops::Index;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::scores::LR;
use super::time::{SystemTime, UNIX_EPOCH};
use crate::error::{Error, did_you_mean, err};
use crate::printable::{csv_text, printable};

/// The scores of a whole run, including what came before it was resumed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(super) epochs: Vec<Record>,
    pub(super) steps: Vec<Record>,
    /// An index into `epochs`.
    pub(super) best: Option<usize>,
}

impl History {
    /// A record for each epoch: the means of its training scores, and the validation scores after it.
    pub fn epochs(&self) -> &[Record] {
        &self.epochs
    }

    /// A record for every [`log_every`](super::Trainer::log_every) steps, with the means since the last.
    pub fn steps(&self) -> &[Record] {
        &self.steps
    }

    /// The first epoch that reached the best monitored score.
    pub fn best(&self) -> Option<&Record> {
        self.epochs.get(self.best?)
    }

    pub(super) fn epochs_since_best(&self) -> usize {
        self.epochs.len().saturating_sub(self.best.map_or(0, |best| best.saturating_add(1)))
    }
}

/// Scores by name at one point of a run: `loss`, each metric, `val_loss` and so on, and `lr`.
///
/// Records are equal if they differ only in when they were made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    epoch: usize,
    step: u64,
    scores: IndexMap<String, f64>,
    /// Seconds since 1970.
    pub(super) time: f64,
}

impl Record {
    pub(super) fn new(epoch: usize, step: u64, mut scores: IndexMap<String, f64>, lr: f64) -> Self {
        scores.insert(LR.into(), lr);
        Self { epoch, step, scores, time: now() }
    }

    /// As a checkpoint has it, so that equal runs write equal files.
    pub(super) fn timeless(&self) -> Self {
        Self { time: 0.0, ..self.clone() }
    }

    /// The epoch, from 1.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// The number of optimizer steps in the run so far.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The score of this name, if there is one.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.scores.get(name).copied()
    }

    /// Each name and score.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, f64)> {
        self.scores.iter().map(|(name, score)| (name.as_str(), *score))
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.scores.keys().map(String::as_str).collect()
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        (self.epoch, self.step, &self.scores) == (other.epoch, other.step, &other.scores)
    }
}

/// Panics where [`get`](Record::get) gives `None`, as a map does.
impl Index<&str> for Record {
    type Output = f64;

    #[track_caller]
    fn index(&self, name: &str) -> &f64 {
        match self.scores.get(name) {
            Some(score) => score,
            None => panic!("{}", no_such_score(name, &self.names())),
        }
    }
}

/// The scores on one line: `loss 0.1830  accuracy 0.9453  lr 1.00e-3`.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |(name, score): (&str, f64)| match score.abs() {
            size if size == 0.0 || (name != LR && (1e-3..1e5).contains(&size)) => {
                format!("{name} {score:.4}")
            }
            _ => format!("{name} {score:.2e}"),
        };
        f.write_str(&printable(&self.iter().map(show).collect::<Vec<_>>().join("  ")))
    }
}

pub(super) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub(super) fn no_such_score(name: &str, names: &[&str]) -> Error {
    let hint = did_you_mean(name, names.iter().copied());
    err!(Value, "there is no score `{name}`, only `{}`{hint}", names.join("`, `"))
}

/// Every name that one of `records` has, in order.
pub(super) fn names<'a>(records: impl IntoIterator<Item = &'a Record>) -> IndexSet<&'a str> {
    records.into_iter().flat_map(Record::names).collect()
}

pub(super) fn csv_header(names: &IndexSet<String>) -> String {
    format!("epoch,step{}\n", names.iter().map(|name| format!(",{}", csv_text(name))).collect::<String>())
}

/// A row for each record. Its numbers read back exactly.
pub(super) fn csv_rows(records: &[Record], names: &IndexSet<String>) -> String {
    let row = |record: &Record| {
        let cell = |name: &String| record.get(name).map_or(",".into(), |score| format!(",{score:?}"));
        format!("{},{}{}\n", record.epoch, record.step, names.iter().map(cell).collect::<String>())
    };
    records.iter().map(row).collect()
}
