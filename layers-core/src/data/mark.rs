//! What a run remembers of its data, to refuse other data when it is resumed or on another rank.

use serde::{Deserialize, Serialize};

use super::digest::{Digest, Digests, spread};
use super::plan::Fact;
use super::random::in_epoch;
use super::{Dataset, Samples, samples_of};
use crate::error::{Result, ensure};
use crate::tensor::{self, Tensor, Tensors};
use crate::{DType, Device};

/// Where closures may bring data of their own, so many batches are noted, unless they are large.
const MAX_BATCHES: usize = 64;
const MAX_ELEMENTS: usize = 1 << 22;

/// What tells one dataset from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DataMark {
    pipeline: String,
    #[serde(default)]
    contents: Digests,
    /// Two sums over each tensor of the first batch, which is all that the first files have of the values.
    sums: Option<Vec<(f64, f64)>>,
    /// The epoch that `batches` are of, and the seed of what its closures drew.
    #[serde(default)]
    epoch: u64,
    #[serde(default)]
    seed: Option<u64>,
    /// Places all over that epoch, each with a digest once the run has read it.
    #[serde(default)]
    batches: Vec<(usize, Option<Digest>)>,
}

impl DataMark {
    /// It reads no batch: the run that will read `epoch` anyway must [`note`](Self::note) them.
    pub(crate) fn of(batches: &(impl Dataset + ?Sized), epoch: u64) -> Result<Self> {
        let Samples { plan, access } = samples_of(batches, epoch)?;
        let is_opaque = plan.is(Fact::UnseenData) || plan.contents.iter().any(|it| it.digest().is_none());
        // A stream could reach a later batch only by computing all before it.
        let size = access.indexed().map_or(1, |(size, _)| size);
        Ok(Self {
            pipeline: plan.recipe,
            contents: Digests::of(&plan.contents),
            sums: None,
            epoch,
            seed: batches.cursor().state().seed.map(|seed| seed.value),
            batches: spread(size, if is_opaque { MAX_BATCHES } else { 0 })
                .map(|index| (index, None))
                .collect(),
        })
    }

    /// The marked epoch of `batches`, with the random numbers that it had.
    pub(crate) fn samples<D: Dataset + ?Sized>(&self, batches: &D) -> Result<Samples<D::Item>> {
        match self.seed {
            Some(seed) => in_epoch(seed, self.epoch, || batches.samples(self.epoch)),
            None => samples_of(batches, self.epoch),
        }
    }

    pub(crate) fn note(&mut self, epoch: u64, index: usize, batch: &impl Tensors) {
        if epoch != self.epoch || !self.batches.contains(&(index, None)) {
            return;
        }
        let tensors = tensor::list(batch);
        let elements: usize =
            tensors.iter().flat_map(Tensor::sizes).map(|it| it.iter().product::<usize>()).sum();
        if index == 0 {
            let kept = spread(self.batches.len(), (MAX_ELEMENTS / elements.max(1)).max(2));
            self.batches = kept.map(|at| self.batches[at].clone()).collect();
        }
        self.batches.iter_mut().filter(|(at, _)| *at == index).for_each(|(_, it)| *it = digest(&tensors));
    }

    /// Notes the first and the last batch now, in place of all that the run would.
    #[cfg(feature = "mpi")]
    pub(crate) fn read_ahead<B: Tensors + Send>(&mut self, batches: &(impl Dataset<Item = B> + ?Sized)) {
        let places = spread(self.batches.len(), 2).map(|at| self.batches[at].0);
        self.batches =
            places.filter_map(|index| Some((index, Some(digest(&self.read(batches, index)?)?)))).collect();
    }

    /// Whether another rank may deal from `batches`. A stream's values must be steady, since its order may be what changes.
    #[cfg(feature = "mpi")]
    pub(crate) fn fits_a_share_of<B: Tensors + Send>(
        &self,
        batches: &(impl Dataset<Item = B> + ?Sized),
    ) -> bool {
        if self.samples(batches).is_ok_and(|it| it.access.indexed().is_some()) {
            return self.require_values(batches, "").is_ok();
        }
        let mut noted = self.batches.iter().filter_map(|(index, it)| Some((*index, it.as_ref()?)));
        noted.all(|(index, then)| {
            self.read(batches, index).and_then(|it| digest(&it)).is_none_or(|now| now.agrees(then))
        })
    }

    /// A cursor under which a dataset's closures draw what they did in the marked one.
    #[cfg(feature = "mpi")]
    pub(crate) fn cursor<T>(&self) -> super::Cursor<T> {
        let cursor = super::Cursor::default();
        cursor.state().seed = self.seed.map(tensor::DatasetSeed::pinned);
        cursor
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
        require_same_values(self.contents.agree(&saved.contents), role)
    }

    /// Reads the noted batches again, from `batches`.
    pub(crate) fn require_values<B: Tensors + Send>(
        &self,
        batches: &(impl Dataset<Item = B> + ?Sized),
        role: &str,
    ) -> Result<()> {
        // A closure with random numbers from elsewhere gives other values at each reading, which show nothing.
        let reads_steadily =
            |index, once: &[Tensor]| self.read(batches, index).and_then(|it| digest(&it)) == digest(once);
        let samples = self.samples(batches)?;
        if let Some(then) = self.sums.as_ref().filter(|_| !samples.plan.is(Fact::RedrawnSeeded))
            && let Some(first) = self.read(batches, 0)
        {
            let now = first.iter().map(sums).collect::<Result<Vec<_>>>()?;
            // Another processor may round a transform differently.
            let is_near = |(a, b): (&(f64, f64), &(f64, f64))| (a.0 - b.0).abs() <= 1e-5 * a.1.max(b.1);
            let is_same = now.len() == then.len() && now.iter().zip(then).all(is_near);
            require_same_values(is_same || !reads_steadily(0, &first), role)?;
        }
        for (index, then) in self.batches.iter().filter_map(|(index, it)| Some((*index, it.as_ref()?))) {
            let now =
                samples.get(index).ok().map(|it| tensor::list(&it)).or_else(|| self.read(batches, index));
            if let Some(now) = now.filter(|now| digest(now).is_some_and(|now| !now.agrees(then))) {
                return require_same_values(!reads_steadily(index, &now), role);
            }
        }
        Ok(())
    }

    /// A batch that cannot be read is reported when its turn comes.
    fn read<B: Tensors + Send>(
        &self,
        batches: &(impl Dataset<Item = B> + ?Sized),
        index: usize,
    ) -> Option<Vec<Tensor>> {
        let samples = self.samples(batches).ok()?;
        let batch = if samples.access.indexed().is_some() {
            samples.get(index)
        } else {
            samples.into_iter().nth(index)?
        };
        Some(tensor::list(&batch.ok()?))
    }
}

fn require_same_values(are_same: bool, role: &str) -> Result<()> {
    ensure!(
        are_same,
        Data,
        "its {role} data held other values than this run's; use the same data, or start afresh"
    );
    Ok(())
}

fn digest(tensors: &[Tensor]) -> Option<Digest> {
    let mut digest = Digest::default();
    tensors.iter().enumerate().try_for_each(|(part, it)| digest.add_tensor(part, it)).ok().map(|()| digest)
}

/// A sum that depends on the order of the elements, and the sum of their sizes.
fn sums(tensor: &Tensor) -> Result<(f64, f64)> {
    let values = tensor.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let finite = values.iter().zip(1_u64..).filter(|(value, _)| value.is_finite());
    Ok(finite.fold((0.0, 0.0), |sums, (x, index)| (sums.0 + x * (index as f64).sin(), sums.1 + x.abs())))
}
