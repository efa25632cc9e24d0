//! Summing gradients over the ranks, in buckets that leave while the backward pass goes on.

use std::collections::HashMap;

use mpi::traits::Equivalence;

use super::World;
use super::replica::{buckets, distinct_weights};
use crate::device::{DType, Device, Element};
use crate::error::{Result, ensure};
use crate::module::walk::Weight;
use crate::module::{Gradient, Gradients, Module};
use crate::tensor::{Observer, Tensor};

const CALL: &str = "average";

/// A backward pass that hands its gradients to an observer.
type Pass<'a> = Box<dyn FnOnce(Observer<'_>) -> Result<()> + 'a>;

/// One rank's gradients, in two parts that each have a factor.
pub(in crate::train) struct Terms<'a> {
    /// Whether the parameter of an id may have one. The ranks agree on that.
    pub(in crate::train) wanted: &'a dyn Fn(u64) -> bool,
    pub(in crate::train) earlier: (&'a Gradients, f64),
    pub(in crate::train) last: Option<(Pass<'a>, f64)>,
}

impl World {
    /// The sum of each rank's gradients times its share. Buffers take the values of the first rank that has one.
    pub(in crate::train) fn averaged(
        &self,
        model: &dyn Module,
        terms: Terms<'_>,
        shares: &[f64],
    ) -> Result<Gradients> {
        let mut parameters = distinct_weights(model)?;
        parameters.retain(|it| it.is_param);
        let earlier: HashMap<u64, &Gradient> =
            terms.earlier.0.by_path.values().map(|it| (it.weight, it)).collect();
        ensure!(
            parameters.iter().filter(|it| earlier.contains_key(&it.slot.id())).count() == earlier.len(),
            Gradient,
            "some gradients are of parameters that this model does not have; give `average` the model that \
             `value_and_grad` was called on"
        );
        // The last layers have their gradients first.
        parameters.retain(|it| !it.slot.is_frozen() && (terms.wanted)(it.slot.id()));
        parameters.reverse();
        let sum = if parameters.iter().any(|it| it.slot.dtype() == DType::F64) {
            Self::summed::<f64>
        } else {
            Self::summed::<f32>
        };
        let mean = sum(self, &parameters, &earlier, terms, shares[self.rank()])?;

        self.share_buffers(CALL, &|rank| shares[rank] != 0.0, model)?;
        Ok(mean)
    }

    fn summed<T: Element + Equivalence + Copy + Default>(
        &self,
        parameters: &[Weight<'_>],
        earlier: &HashMap<u64, &Gradient>,
        Terms { earlier: (_, of_earlier), last, .. }: Terms<'_>,
        share: f64,
    ) -> Result<Gradients> {
        let buckets: Vec<_> = buckets(parameters).collect();
        let length = |bucket: &[Weight<'_>]| bucket.iter().map(|it| it.slot.numel()).sum::<usize>();
        let (of_last, mut used) = (last.as_ref().map_or(0.0, |it| it.1), Vec::new());
        let mut pack = |bucket: &[Weight<'_>], found: &mut HashMap<u64, Tensor>| {
            let mut values = Vec::with_capacity(length(bucket));
            for Weight { slot, .. } in bucket {
                let parts = [
                    (earlier.get(&slot.id()).map(|it| it.widened()).transpose()?, of_earlier),
                    (found.remove(&slot.id()), of_last),
                ];
                let parts = parts
                    .into_iter()
                    .filter_map(|(part, factor)| part.zip(Some(factor * share).filter(|&it| it != 0.0)));
                let total = parts
                    .map(|(part, factor)| part.to_device(Device::Cpu)?.to_dtype(T::DTYPE)? * factor)
                    .reduce(|a, b| a? + b);
                used.push(total.is_some());
                match total {
                    Some(total) => total?.raw(CALL)?.with_bytes(|bytes| _ = T::extend(&mut values, bytes))?,
                    None => values.resize(values.len() + slot.numel(), T::default()),
                }
            }
            Ok(values)
        };
        let lengths: Vec<_> = buckets.iter().map(|it| length(it)).collect();
        let sums = self.link.sum_in_parts::<T>(CALL, &lengths, |send| {
            let (mut found, mut waiting) = (HashMap::new(), buckets.iter().peekable());
            if let Some((pass, _)) = last {
                pass(&mut |gradient| {
                    let is_new = gradient.is_some();
                    found.extend(gradient);
                    // All ranks must send in one order, so a bucket waits for those before it.
                    while let Some(bucket) =
                        waiting.next_if(|it| is_new && it.iter().all(|it| found.contains_key(&it.slot.id())))
                    {
                        send(Some(pack(bucket, &mut found)?));
                    }
                    send(None);
                    Ok(())
                })?;
            }
            waiting.try_for_each(|bucket| pack(bucket, &mut found).map(|values| send(Some(values))))
        })?;

        let ranks = self.gather(CALL, &used)?;
        let (mut mean, mut is_used) =
            (Gradients::default(), (0..).map(|at| ranks.iter().any(|it| it.get(at) == Some(&true))));
        for (bucket, sum) in buckets.iter().zip(sums) {
            let (sum, mut end) = (Tensor::from_vec(sum, [length(bucket)])?, 0);
            for Weight { path, slot, .. } in *bucket {
                end += slot.numel();
                if is_used.next() == Some(true) {
                    let part = sum.narrow(0, end - slot.numel(), slot.numel())?.reshape(slot.shape())?;
                    let mut gradient = Gradient { weight: slot.id(), tensor: slot.values()?, exact: None };
                    gradient.set_exact(part.to_dtype(slot.dtype().for_sums())?.to_device(slot.device())?)?;
                    mean.by_path.insert(path.clone(), gradient);
                }
            }
        }
        mean.by_path.reverse();
        Ok(mean)
    }
}
