//! Adaptors that shuffle and split.

use std::sync::Arc;

use super::parts::{Scheme, parts};
use crate::data::overlap::Sides;
use crate::data::pipeline::opener;
use crate::data::plan::Fact;
use crate::data::random::Purpose;
use crate::data::reading::samples_of;
use crate::data::samples::Access;
use crate::data::task::Task;
use crate::data::workers::is_abandoned;
use crate::data::{Dataset, Pipeline, Random, Samples};
use crate::error::{Result, ensure};

pub(in crate::data) fn shuffle<D: Dataset + 'static>(input: D, seed: u64) -> Pipeline<D::Item> {
    Pipeline::adapt("Shuffle", input, move |samples, epoch| {
        let order = samples.plan.order_with_filter("split", "shuffle").unwrap_or("shuffle earlier".into());
        let (size, lookup) =
            samples.random_access("shuffle", &format!("{order}, or use `shuffle_buffer`"))?;
        let plan = samples.plan.moving("shuffle", Some(size), Some(epoch), format_args!("shuffle({seed})"));
        let plan = plan.with(Fact::Reordered, "shuffle").with(Fact::Mixed, "shuffle");
        let order = Random::keyed(Purpose::Shuffle, seed, epoch, 0).permutation(size)?;
        Ok(Samples::lookup(plan, size, move |index| lookup(order[index] as usize)))
    })
}

pub(in crate::data) fn shuffle_buffer<D: Dataset + 'static>(
    input: D,
    capacity: usize,
    seed: u64,
) -> Pipeline<D::Item> {
    Pipeline::adapt("ShuffleBuffer", input, move |samples, epoch| {
        ensure!(capacity > 0, Value, "`shuffle_buffer` expects a capacity of at least 1, but got 0");
        let size = samples.size();
        let plan = samples.plan.keeping_rows(|it| {
            it.moving("shuffle_buffer", size, Some(epoch), format_args!("shuffle_buffer({capacity}, {seed})"))
        });
        let cause = plan.cause(Fact::Reordered).unwrap_or("shuffle_buffer");
        let plan = plan.with(Fact::Reordered, cause);
        let mut random = Random::keyed(Purpose::Shuffle, seed, epoch, 1);
        let mut tasks = samples.access.into_tasks().take_while(|_| !is_abandoned()).fuse();
        let mut buffer = Vec::new();
        let draw = move || {
            buffer.extend(tasks.by_ref().take(capacity - buffer.len()));
            (!buffer.is_empty()).then(|| buffer.swap_remove(random.below(buffer.len())))
        };
        Ok(Samples::queue(plan, size, std::iter::from_fn(draw)))
    })
}

/// The rest, and the part that is held out.
pub(in crate::data) fn split<D: Dataset + 'static>(
    input: D,
    fraction: f64,
    seed: u64,
) -> Result<[Pipeline<D::Item>; 2]> {
    ensure!(
        (0.0..=1.0).contains(&fraction),
        Value,
        "`split` expects the fraction to hold out, from 0 to 1, but got {fraction}"
    );
    let first = samples_of(&input, 0)?;
    first.plan.require_fixed_order("split")?;
    first.plan.require_fit_to_split("split")?;
    let overlaps = first.plan.is(Fact::Overlapping) && !first.plan.is(Fact::Grouped);
    if first.plan.has_relatives() && !overlaps && fraction > 0.0 && fraction < 1.0 {
        return Ok(parts(input, Scheme::Groups { fraction, seed })?.remove(0).into());
    }
    ensure!(
        !first.plan.is(Fact::Overlapping),
        Data,
        "`split` would put windows that share rows in both parts; use `split_by_time` or `folds`"
    );
    let size = first.size();
    let random = Random::keyed(Purpose::Split, seed, 0, 0);
    let parts = size.map(|size| partition(size, fraction, random.clone())).transpose()?;
    let (input, sides) = (opener(input), Sides::default());
    Ok([0, 1].map(|part| {
        let (input, random, sides) = (input.clone(), random.clone(), sides.clone());
        let chosen = parts.as_ref().map(|parts| parts[part].clone());
        Pipeline::source("Split", move |epoch| {
            let samples = input(epoch)?;
            ensure!(
                samples.size() == size,
                Data,
                "`split` needs the same samples in every epoch, but their number changed in epoch {epoch}"
            );
            let plan = samples.plan.cutting(
                "split",
                size,
                part == 1,
                format_args!("split({fraction}, {seed})[{part}]"),
            );
            let plan = plan.with(Fact::Scattered, "split");
            Ok(match (chosen.clone(), samples.access) {
                (Some(chosen), Access::Indexed(_, lookup)) => {
                    Samples::lookup(plan, chosen.len(), move |index| lookup(chosen[index] as usize))
                }
                (Some(chosen), access) => {
                    let size = chosen.len();
                    let keep = move |(task, index)| chosen.binary_search(&index).is_ok().then_some(task);
                    Samples::queue(plan, Some(size), access.into_tasks().zip(0..).filter_map(keep))
                }
                (None, access) => {
                    let (mut random, check) = (random.clone(), sides.check(&plan));
                    let tasks = access.into_tasks().take_while(|_| !is_abandoned());
                    let keep = move |task: Task<_>| {
                        let is_held = random.uniform() < fraction;
                        match check(task.origin, is_held) {
                            Ok(()) => (usize::from(is_held) == part).then_some(task),
                            Err(error) => Some(Task::done(task.origin, Err(error))),
                        }
                    };
                    Samples::queue(plan, None, tasks.filter_map(keep))
                }
            })
        })
    }))
}

/// The sorted indices of the rest, and of the part that is held out.
fn partition(size: usize, fraction: f64, mut random: Random) -> Result<[Arc<[u32]>; 2]> {
    let count = (size as f64 * fraction).round() as usize;
    ensure!(
        (count > 0 || fraction == 0.0) && (count < size || fraction == 1.0),
        Value,
        "`split` would leave one part empty, with a fraction of {fraction} of {size} samples"
    );
    let mut order = random.permutation(size)?;
    let (held_out, rest) = order.split_at_mut(count);
    Ok([rest, held_out].map(|part| {
        part.sort_unstable();
        Arc::from(&*part)
    }))
}
