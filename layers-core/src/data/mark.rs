//! What a run remembers of its data, to refuse other data when it is resumed or on another rank.

use serde::{Deserialize, Serialize};

use super::Dataset;
use super::digest::{Digest, Digests, spread};
use super::random::in_epoch;
use crate::error::{Result, ensure};
use crate::tensor::{self, Tensor, Tensors};
use crate::{DType, Device};

/// Where closures may bring data of their own, so many batches are read, unless they are large.
const MAX_BATCHES: usize = 64;
const MAX_ELEMENTS: usize = 1 << 22;

/// What tells one dataset from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DataMark {
    pipeline: String,
    #[serde(default)]
    contents: Digests,
    /// Two sums over each tensor of the first batch, which is all that some files have of the values.
    sums: Option<Vec<(f64, f64)>>,
    /// Of batches from all over the first epoch.
    #[serde(default)]
    batches: Option<Digest>,
}

impl DataMark {
    /// Reads nothing of a stream, and moves no dataset or random stream. With random access it computes some
    /// batches, so ask only for a mark that will be saved or compared.
    pub(crate) fn of<B: Tensors + Send>(batches: &(impl Dataset<Item = B> + ?Sized)) -> Result<Self> {
        // One seed for all, so that a mark does not depend on the thread's.
        let samples = in_epoch(0, 0, || batches.samples(0))?;
        let plan = &samples.plan;
        let mark =
            Self { pipeline: plan.recipe.clone(), contents: Digests::of(&plan.contents), ..Self::default() };
        let Some((size @ 1.., _)) = samples.access.indexed() else { return Ok(mark) };
        let is_opaque = plan.has_unseen_data || plan.contents.iter().any(|it| it.digest().is_none());
        // A batch that cannot be read is reported when its turn comes.
        let read = || -> Option<_> {
            let first = tensor::list(&samples.get(0).ok()?);
            let elements: usize =
                first.iter().flat_map(Tensor::sizes).map(|it| it.iter().product::<usize>()).sum();
            let count = if is_opaque { (MAX_ELEMENTS / elements.max(1)).clamp(2, MAX_BATCHES) } else { 1 };
            let mut digest = Digest::default();
            for index in spread(size, count) {
                let batch = if index == 0 { first.clone() } else { tensor::list(&samples.get(index).ok()?) };
                batch.iter().enumerate().try_for_each(|(part, it)| digest.add_tensor(part, it)).ok()?;
            }
            Some((first.iter().map(sums).collect::<Result<Vec<_>>>().ok()?, digest))
        };
        // A closure with random numbers from elsewhere gives other values at each reading.
        let (sums, batches) = read().filter(|once| read().as_ref() == Some(once)).unzip();
        // In a file that has only these sums, all draws of a sample shared their random numbers.
        Ok(Self { sums: sums.filter(|_| !plan.redraws_seeded_steps), batches, ..mark })
    }

    /// `role` is "training" or "validation".
    pub(crate) fn require_same(&self, saved: &Self, role: &str) -> Result<()> {
        let name =
            |mark: &'_ Self| if mark.pipeline.is_empty() { "none".into() } else { mark.pipeline.clone() };
        ensure!(
            self.pipeline == saved.pipeline,
            Data,
            "its {role} data was {}, but this run's is {}; use the same data, seeds and sizes, or start afresh",
            name(saved),
            name(self)
        );
        // Another processor may round a transform differently.
        let is_near = |(a, b): (&(f64, f64), &(f64, f64))| (a.0 - b.0).abs() <= 1e-5 * a.1.max(b.1);
        let sums = self.sums.as_ref().zip(saved.sums.as_ref());
        ensure!(
            self.contents.agree(&saved.contents)
                && sums
                    .is_none_or(|(now, then)| now.len() == then.len() && now.iter().zip(then).all(is_near))
                && self
                    .batches
                    .as_ref()
                    .zip(saved.batches.as_ref())
                    .is_none_or(|(now, then)| now.agrees(then)),
            Data,
            "its {role} data held other values than this run's; use the same data, or start afresh"
        );
        Ok(())
    }
}

/// A sum that depends on the order of the elements, and the sum of their sizes.
fn sums(tensor: &Tensor) -> Result<(f64, f64)> {
    let values = tensor.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let finite = values.iter().zip(1_u64..).filter(|(value, _)| value.is_finite());
    Ok(finite.fold((0.0, 0.0), |sums, (x, index)| (sums.0 + x * (index as f64).sin(), sums.1 + x.abs())))
}
