//! Keeping each rank's model the same as the others'.

use std::collections::BTreeMap;

use super::World;
use super::exchange::out_of_step;
use super::world::BUCKET_BYTES;
use crate::device::{DType, Device};
use crate::error::{Result, bail, ensure};
use crate::module::Module;
use crate::module::run_state::RunState;
use crate::module::walk::{Weight, keyed_weights};
use crate::tensor::{Tensor, draw_seed, seed};
use crate::train::state::first_difference;

#[located]
impl World {
    /// Gives `model` the weights that it has on rank 0. Models with different
    /// [`fingerprint`](Module::fingerprint)s or frozen parts are refused.
    ///
    /// On the other ranks it also reseeds the model's and the thread's random streams, so that no two ranks
    /// draw the same dropout masks or noise. So draw before it what all must share, such as a split by `randperm`.
    pub fn broadcast(&self, model: &mut dyn Module) -> Result<()> {
        self.together("broadcast", || {
            self.require_same_model(model)?;
            // A weight that awaits a lazy size has only a seed so far.
            let (built, lazy): (Vec<_>, Vec<_>) =
                distinct_weights(model)?.into_iter().partition(|it| it.slot.is_built());
            if !lazy.is_empty() {
                let seeds: Vec<_> = lazy.iter().map(|it| it.slot.with_seed(|seed| *seed)).collect();
                for (weight, first) in lazy.iter().zip(self.gather("broadcast", &seeds)?.swap_remove(0)) {
                    weight.slot.with_seed(|seed| *seed = first.unwrap_or(*seed));
                }
            }
            self.copy_weights("broadcast", 0, &built)?;
            self.note_shared(model)
        })?;
        if self.rank() > 0 {
            seed(draw_seed().wrapping_add(self.rank() as u64));
            RunState::of(model.as_field()).reseeded().apply(model.as_field_mut());
        }
        Ok(())
    }

    pub(super) fn require_same_model(&self, model: &dyn Module) -> Result<()> {
        let fingerprints = self.gather("broadcast", &model.fingerprint())?;
        if let Some(rank) = fingerprints.iter().position(|&it| it != fingerprints[0]) {
            let trees = self.gather("broadcast", &model.tree())?;
            let difference = match first_difference(&trees[0], &trees[rank]) {
                Some((first, other)) => format!("rank 0 has `{first}` where rank {rank} has `{other}`"),
                None => format!("that of rank {rank} has another field, dtype or tie than that of rank 0"),
            };
            bail!(
                Value,
                "the ranks' models have different fingerprints: {difference}; build the same model on each"
            );
        }
        let weights = distinct_weights(model)?;
        let frozen: Vec<bool> = weights.iter().map(|weight| weight.slot.is_frozen()).collect();
        let all = self.gather("broadcast", &frozen)?;
        for (index, Weight { path, .. }) in weights.iter().enumerate() {
            ensure!(
                all.iter().all(|other| other.get(index) == Some(&frozen[index])),
                Value,
                "`{path}` is frozen on only some ranks; freeze the same parts on each"
            );
        }
        Ok(())
    }

    /// Sets `weights` to the values that they have on `root`.
    pub(in crate::train) fn copy_weights(
        &self,
        call: &str,
        root: usize,
        weights: &[Weight<'_>],
    ) -> Result<()> {
        for bucket in buckets(weights) {
            let mut bytes = Vec::new();
            if self.rank() == root {
                for weight in bucket {
                    bytes.extend(weight.slot.values()?.to_le_bytes()?);
                }
            }
            self.link.broadcast(call, root, &mut bytes)?;
            let mut rest = &bytes[..];
            for weight @ Weight { slot, .. } in bucket.iter().filter(|_| self.rank() != root) {
                let own = rest.split_off(..size_in_bytes(weight)).ok_or_else(|| out_of_step(call))?;
                let sizes = slot.shape().iter().map(|dim| dim.size()).collect::<Result<Vec<_>>>()?;
                slot.set(&Tensor::from_le_bytes(own, slot.dtype(), &sizes)?)?;
            }
        }
        Ok(())
    }

    /// Gives each buffer that is not frozen the values of the first rank to have changed it, of those that `count`.
    pub(super) fn share_buffers(
        &self,
        call: &str,
        count: &dyn Fn(usize) -> bool,
        model: &dyn Module,
    ) -> Result<()> {
        let buffers = live_buffers(model)?;
        let is_changed = |it: &Weight<'_>| self.shared.borrow().get(&it.slot.id()) != Some(&it.slot.writes());
        let changed = self.gather(call, &Vec::from_iter(buffers.iter().map(is_changed)))?;
        ensure!(
            changed.iter().all(|it| it.len() == buffers.len()),
            Value,
            "buffers are frozen on only some ranks; freeze the same parts on each"
        );
        let mut by_root = BTreeMap::<usize, Vec<_>>::new();
        for (at, buffer) in buffers.into_iter().enumerate() {
            let is_changed_on = |rank: usize| changed[rank][at];
            let root = (0..self.size()).min_by_key(|&rank| (!count(rank), !is_changed_on(rank)));
            by_root.entry(root.unwrap_or(0)).or_default().push(buffer);
        }
        for (root, buffers) in &by_root {
            self.copy_weights(call, *root, buffers)?;
            self.note_writes(buffers);
        }
        Ok(())
    }

    /// For when all ranks have the same buffers.
    pub(in crate::train) fn note_shared(&self, model: &dyn Module) -> Result<()> {
        live_buffers(model).map(|buffers| self.note_writes(&buffers))
    }

    fn note_writes(&self, buffers: &[Weight<'_>]) {
        self.shared.borrow_mut().extend(buffers.iter().map(|it| (it.slot.id(), it.slot.writes())));
    }

    /// For a `call` that takes the ranks' models for one.
    pub(in crate::train) fn require_in_step(&self, call: &str, model: &dyn Module) -> Result<()> {
        const REMEDY: &str = "call `broadcast` on the model first and after drawing new weights, `average` the gradients \
                              before each step, and give every rank's optimizer the same state, rates and reports";
        self.require_same_parameters(call, model, REMEDY)
    }

    /// The same at a cost that each step can bear. A change of the model or of an optimizer shows in a few elements.
    pub(super) fn require_undrifted(&self, call: &str, model: &dyn Module) -> Result<()> {
        const GLANCE: usize = 8;
        let mut weights = distinct_weights(model)?;
        let ids = Vec::from_iter(weights.iter().map(|it| it.slot.id()));
        let is_new = self.gather(call, &!self.compared.borrow().contains(&ids))?.contains(&true);
        if is_new {
            self.require_same_model(model)?;
        }
        weights.retain(|it| !it.slot.is_frozen());
        if is_new || self.first_that_differs(call, &weights, GLANCE)?.is_some() {
            self.require_in_step(call, model)?;
        }
        self.compared.borrow_mut().insert(ids);
        Ok(())
    }

    /// Finds a parameter that was changed on only some ranks, which averaging would never mend.
    pub(super) fn require_same_parameters(&self, call: &str, model: &dyn Module, remedy: &str) -> Result<()> {
        match self.first_that_differs(call, &distinct_weights(model)?, usize::MAX)? {
            Some((path, rank)) => bail!(Value, "`{path}` differs between rank 0 and rank {rank}; {remedy}"),
            None => Ok(()),
        }
    }

    /// The path of a parameter among `weights` and a rank on which its first `count` elements are not rank 0's.
    fn first_that_differs(
        &self,
        call: &str,
        weights: &[Weight<'_>],
        count: usize,
    ) -> Result<Option<(String, usize)>> {
        let parameters =
            Vec::from_iter(weights.iter().filter(|it| it.is_param && it.slot.dtype().is_float()));
        // A sum with a different factor for each element, which moves by about the length of any change.
        let mark = |Weight { slot, .. }: &&Weight<'_>| -> Result<(f64, f64)> {
            let values = slot.values()?.flatten(0, -1)?.narrow(0, 0, count.min(slot.numel()))?;
            let values = values.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
            let sum = values.iter().zip(1_u64..).map(|(x, index)| x * (index as f64).powi(2).sin()).sum();
            Ok((sum, values.iter().map(|x| x * x).sum::<f64>().sqrt()))
        };
        let all = self.gather(call, &parameters.iter().map(mark).collect::<Result<Vec<_>>>()?)?;
        for (rank, marks) in all.iter().enumerate() {
            for ((first, other), Weight { path, slot, .. }) in all[0].iter().zip(marks).zip(&parameters) {
                // Another processor may round a step differently.
                let rounding = if slot.dtype().size_in_bytes() > 2 { 1e-4 } else { 1e-2 };
                if (first.0 - other.0).abs().max((first.1 - other.1).abs()) > rounding * first.1 {
                    return Ok(Some((path.clone(), rank)));
                }
            }
        }
        Ok(None)
    }
}

/// The parameters and buffers, each once.
pub(in crate::train) fn distinct_weights(model: &dyn Module) -> Result<Vec<Weight<'_>>> {
    let mut weights = keyed_weights(model.as_field())?;
    weights.retain(|weight| !weight.is_alias);
    Ok(weights)
}

fn live_buffers(model: &dyn Module) -> Result<Vec<Weight<'_>>> {
    let mut weights = distinct_weights(model)?;
    weights.retain(|it| !it.is_param && !it.slot.is_frozen());
    Ok(weights)
}

/// Runs of weights that fit in a bucket, or single ones that do not.
pub(super) fn buckets<'a, 'w>(mut weights: &'a [Weight<'w>]) -> impl Iterator<Item = &'a [Weight<'w>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0_usize;
        let fitting = weights.iter().take_while(|weight| {
            bytes = bytes.saturating_add(size_in_bytes(weight));
            bytes <= BUCKET_BYTES
        });
        weights.split_off(..fitting.count().max(1))
    })
}

fn size_in_bytes(weight: &Weight<'_>) -> usize {
    weight.slot.numel().saturating_mul(weight.slot.dtype().size_in_bytes())
}
