//! Adaptors that leave some items out.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;

use super::transform;
use crate::Result;
use crate::data::overlap::Rows;
use crate::data::plan::Fact;
use crate::data::samples::Access;
use crate::data::task::{Origin, Task};
use crate::data::workers::{self, Schedule, is_abandoned};
use crate::data::{Dataset, Pipeline, Samples};
use crate::error::{Error, bail, ensure};

/// Fewer failures than this may be all that a small part of a dataset has of a class.
const FEW: usize = 3;

pub(in crate::data) fn filter<D: Dataset + 'static>(
    name: &str,
    adaptor: &'static str,
    input: D,
    keep: impl Fn(&D::Item) -> bool + Send + Sync + 'static,
) -> Pipeline<D::Item> {
    let judged = transform::apply(name, input, move |item| Ok(keep(&item).then_some(item)));
    Pipeline::adapt(name, judged, move |samples, _| {
        // Two filters may be how a whole dataset is split.
        let rows = Rows::of(&samples).filter(Rows::is_a_part);
        Ok(sift(samples, rows, adaptor, |it| it.transpose().map_or(Verdict::Drop, Verdict::Keep)))
    })
}

pub(in crate::data) fn drop_failed<D: Dataset + 'static>(input: D) -> Pipeline<D::Item> {
    Pipeline::adapt("DropFailed", input, |samples, _| {
        let rows = Rows::of(&samples);
        Ok(sift(samples, rows, "drop_failed", |it| match it {
            Err(error) if !error.ends_stream() => Verdict::DropFailed(error),
            kept => Verdict::Keep(kept),
        }))
    })
}

enum Verdict<T> {
    Keep(Result<T>),
    Drop,
    DropFailed(Error),
}

/// Computes each item, since only its value tells whether it stays. The workers so far do that.
fn sift<T: Send + 'static, U: Send + 'static>(
    Samples { access, mut plan }: Samples<T>,
    rows: Option<Rows>,
    adaptor: &'static str,
    verdict: fn(Result<T>) -> Verdict<U>,
) -> Samples<U> {
    let dropped = plan.dropped.clone();
    let is_ahead = plan.is(Fact::Sifted) && plan.schedule.workers.max(plan.schedule.ahead) > 0;
    plan = plan.with_if(is_ahead, Fact::SiftedAhead, adaptor);
    let results = workers::run(access.into_tasks(), plan.schedule).take_while(|_| !is_abandoned());
    let mut results = results.fuse();
    // By class, where that is known: whether any was kept, and the number and the first of the failures.
    let (mut kept_classes, mut failures) = (HashSet::new(), BTreeMap::<_, (usize, Origin, Error)>::new());
    let tasks = std::iter::from_fn(move || {
        for (origin, result) in results.by_ref() {
            match verdict(result) {
                Verdict::Keep(kept) => {
                    kept_classes.insert(origin.class);
                    return Some(Task::done(origin, kept));
                }
                Verdict::Drop => {}
                Verdict::DropFailed(error) => {
                    failures.entry(origin.class).or_insert((0, origin, error)).0 += 1
                }
            }
            dropped.add(1);
        }
        // When nothing works, or nothing of a class, the fault is in the pipeline, and dropping would hide it.
        let (class, (_, origin, error)) =
            std::mem::take(&mut failures).into_iter().find(|(class, (count, ..))| {
                kept_classes.is_empty() || (class.is_some() && *count >= FEW && !kept_classes.contains(class))
            })?;
        let which = class
            .filter(|_| !kept_classes.is_empty())
            .map(|it| format!(" of class {it}"))
            .unwrap_or_default();
        Some(Task::done(
            origin,
            Err(error.context(format_args!("every item{which} before `drop_failed` failed"))),
        ))
    });
    plan.schedule = Schedule::default();
    let mut plan = plan.with(Fact::Sifted, adaptor).step(format_args!("{adaptor}()"));
    plan.rows = rows;
    plan.cycling.sifted_by = (!plan.cycling.skips.is_empty()).then_some(adaptor);
    Samples::queue(plan, None, tasks)
}

pub(in crate::data) fn take<D: Dataset + 'static>(input: D, count: usize) -> Pipeline<D::Item> {
    Pipeline::adapt("Take", input, move |Samples { access, mut plan }, epoch| {
        if let Some(filter) = plan.cycling.sifted_by.take().filter(|_| epoch > 0) {
            bail!(
                Data,
                "`take` cannot tell where the last epoch left a `cycle` that is filtered; call `{filter}` before `cycle`"
            );
        }
        for (skipped, stride) in plan.cycling.skips.drain(..) {
            skipped.store((epoch as usize).wrapping_mul(count).wrapping_mul(stride), Ordering::Relaxed);
        }
        let access = match access {
            Access::Indexed(size, lookup) => {
                plan.sources.iter_mut().for_each(|source| source.is_taken |= count < size);
                Access::Indexed(size.min(count), lookup)
            }
            Access::Stream(size, tasks) => {
                let size = size.map(|size| size.min(count)).or(plan.cycling.endless.then_some(count));
                Access::Stream(size, parking_lot::Mutex::new(Box::new(tasks.into_inner().take(count))))
            }
        };
        plan.cycling.endless = false;
        let plan = if count == plan.cycling.first_pass { plan.without(Fact::Repeated) } else { plan };
        Ok(Samples { access, plan: plan.step(format_args!("take({count})")) })
    })
}

pub(in crate::data) fn shard<D: Dataset + 'static>(
    input: D,
    count: usize,
    index: usize,
) -> Pipeline<D::Item> {
    Pipeline::adapt("Shard", input, move |samples, _| samples.shard(count, index))
}

impl<T: Send + 'static> Samples<T> {
    pub(crate) fn shard(self, count: usize, index: usize) -> Result<Self> {
        let (size, Self { access, plan }) = (self.size(), self);
        ensure!(
            index < count,
            Value,
            "`shard(count, index)` expects an index below the count, but got count {count} and index {index}"
        );
        let plan = plan.moving("shard", size, None, format_args!("shard({count}, {index})")).striding(count);
        let plan = plan.with_if(count > 1, Fact::Scattered, "shard");
        let share = |size: usize| size.saturating_sub(index).div_ceil(count);
        Ok(match access {
            Access::Indexed(size, lookup) => {
                Samples::lookup(plan, share(size), move |i| lookup(index + i * count))
            }
            Access::Stream(size, tasks) => {
                Samples::queue(plan, size.map(share), tasks.into_inner().skip(index).step_by(count))
            }
        })
    }
}
