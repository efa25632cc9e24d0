//! Where a dataset stands: as a value to save, and as a line to print.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::digest::Digests;
use super::plan::Plan;
use crate::error::{Result, ensure};

const VERSION: u32 = 1;

/// How far a dataset has been read, for [`restore`](super::ReadDataset::restore). Save it with serde.
///
/// A position records the sources, sizes, seeds and order of its pipeline, and a digest of the content. Any other
/// pipeline refuses it. The workers may differ. A source computes its digest once, for the first position.
///
/// | source | the digest covers |
/// |---|---|
/// | `from_tensors`; `InMemory` of tensors, numbers, strings, `Vec`s of numbers, or pairs of those | all values, allowing for rounding |
/// | `Csv` | all values |
/// | `Npy`, `Npz`, `Idx` | all values, or 256 MiB from all over a larger array |
/// | `ImageFolder` | each file's name, label and length, and the first 256 KiB of 256 files |
/// | your own source | what you give to `Samples::named` |
///
/// A position cannot see inside closures or other types. For those, the trainer notes up to 64 batches from all over the
/// first epoch as it trains on them, or a stream's first, and reads them again to resume.
///
/// With random access, restoring reads no sample. A generator, and whatever comes before a filter, is read again up to
/// the position, so it must give the same items for the same epoch. The order for a seed is the same in every release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    version: u32,
    pipeline: String,
    epoch: Option<u64>,
    pos: usize,
    #[serde(default)]
    contents: Digests,
    /// Of what the pipeline's closures draw.
    #[serde(default)]
    seed: Option<u64>,
}

/// Equal at the same place of the same pipeline.
impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        (self.version, &self.pipeline, self.epoch, self.pos)
            == (other.version, &other.pipeline, other.epoch, other.pos)
    }
}

impl Eq for Position {}

impl Position {
    pub(super) fn new(plan: Plan, epoch: Option<u64>, pos: usize, seed: Option<u64>) -> Self {
        let contents = Digests::of(&plan.contents);
        Self { version: VERSION, pipeline: plan.recipe, epoch, pos, contents, seed }
    }

    pub(super) fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// The epoch that was being read, or `None` before the first.
    pub fn epoch_id(&self) -> Option<u64> {
        self.epoch
    }

    /// How many items of that epoch had been read, errors included.
    pub fn pos(&self) -> usize {
        self.pos
    }

    pub(super) fn require_plan(&self, plan: &Plan) -> Result<()> {
        let pipeline = &plan.recipe;
        ensure!(
            self.version == VERSION,
            Data,
            "the saved data position has format version {}, but this release reads {VERSION}; update Layers",
            self.version
        );
        ensure!(
            self.pipeline == *pipeline,
            Data,
            "the data position was saved from {}, but this dataset is {pipeline}; \
             use the same data, seeds and sizes, or start afresh",
            self.pipeline
        );
        ensure!(
            self.contents.agree(&Digests::of(&plan.contents)),
            Data,
            "the data position was saved when {pipeline} held other values; use the same data, or start afresh"
        );
        ensure!(
            self.epoch.is_some() || self.pos == 0,
            Data,
            "the saved data position is damaged: it is at item {} of no epoch",
            self.pos
        );
        Ok(())
    }
}

/// A dataset's state, which prints as `InMemory(epoch:-1, size:2, pos:0)`.
///
/// The epoch is -1 before the first, and an unknown size is `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub(super) name: String,
    pub(super) epoch: Option<u64>,
    pub(super) size: Option<usize>,
    pub(super) pos: usize,
}

impl Status {
    /// How many items of this epoch have been read, errors included.
    pub fn pos(&self) -> usize {
        self.pos
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let epoch = self.epoch.map_or(-1, i128::from);
        let size = self.size.map_or("?".into(), |size| size.to_string());
        write!(f, "{}(epoch:{epoch}, size:{size}, pos:{})", self.name, self.pos)
    }
}
