//! Adaptors that change each item, or where it is computed, and keep the order.

use std::sync::Arc;

use crate::Result;
use crate::data::plan::Fact;
use crate::data::random::{Purpose, StepStream, mix};
use crate::data::workers::Schedule;
use crate::data::{Dataset, ImageTransform, Pipeline, Random, Samples, meaning};
use crate::tensor::{Tensor, Tensors};

/// A step that keeps the labels and holds no data of its own.
pub(in crate::data) fn apply<D: Dataset + 'static, U: Send + 'static>(
    name: &str,
    input: D,
    f: impl Fn(D::Item) -> Result<U> + Send + Sync + 'static,
) -> Pipeline<U> {
    let f = Arc::new(move |item, _| f(item));
    Pipeline::adapt(name, input, move |samples, _| Ok(each(samples, f.clone(), |key| key)))
}

/// The same for one that makes tensors of a list of samples.
pub(in crate::data) fn stack<D: Dataset + 'static, U: Send + 'static>(
    name: &str,
    input: D,
    f: impl Fn(D::Item) -> Result<U> + Send + Sync + 'static,
) -> Pipeline<U> {
    Pipeline::adapt(name, apply(name, input, f), |it, _| {
        let mut plan = it.plan.without(Fact::Listed);
        plan.batching = plan.batching.collated();
        Ok(Samples { plan, ..it })
    })
}

pub(in crate::data) fn map<D: Dataset + 'static, U: Send + 'static>(
    input: D,
    f: impl Fn(D::Item) -> Result<U> + Send + Sync + 'static,
) -> Pipeline<U> {
    let f = Arc::new(move |item, _| f(item));
    Pipeline::adapt("Map", input, move |samples, _| Ok(by_user(samples, |it| each(it, f.clone(), |key| key))))
}

/// `is_users` says that `f` may do anything.
pub(in crate::data) fn map_seeded<D: Dataset + 'static, U: Send + 'static>(
    name: &str,
    input: D,
    seed: u64,
    is_users: bool,
    f: impl Fn(D::Item, &mut Random) -> Result<U> + Send + Sync + 'static,
) -> Pipeline<U> {
    let f = Arc::new(f);
    Pipeline::adapt(name, input, move |mut samples, epoch| {
        let (f, step) = (f.clone(), samples.plan.next_seeded_step());
        samples.plan = samples.plan.keeping_rows(|it| it.step(format_args!("map_seeded({seed})")));
        let f = Arc::new(move |item, key| f(item, &mut Random::keyed(Purpose::Map, seed, epoch, key)));
        let change = |samples| each(samples, f, move |key| mix(key, step));
        Ok(if is_users { by_user(samples, change) } else { change(samples) })
    })
}

pub(in crate::data) fn images<L: Tensors + Send + 'static>(
    input: impl Dataset<Item = (Tensor, L)> + 'static,
    steps: ImageTransform,
    seed: u64,
) -> Pipeline<(Tensor, L)> {
    let (normalization, is_random) = (steps.normalization(), steps.is_random());
    let input = Pipeline::adapt("Transform", input, move |samples, _| {
        let mut plan = samples.plan.with_if(is_random, Fact::Augmented, "transform");
        plan.normalizations.extend(normalization.clone());
        Ok(Samples { plan, ..samples })
    });
    let geometry = steps.geometry();
    map_seeded("Transform", input, seed, false, move |(image, label), random| {
        let undrawn = random.clone();
        let (changed, moves) = steps.apply_noting(&image, random)?;
        Ok((changed, moves.apply(label, &image, &|target| geometry.apply(target, &mut undrawn.clone()))?))
    })
}

/// Calls `f` with each item, and a key that tells it from all others of the epoch.
fn each<T: Send + 'static, U: Send + 'static>(
    samples: Samples<T>,
    f: Arc<impl Fn(T, u64) -> Result<U> + Send + Sync + 'static>,
    key: impl Fn(u64) -> u64 + Send + Sync + 'static,
) -> Samples<U> {
    let stream = StepStream::new();
    samples.map_tasks(move |task| {
        let (f, key) = (f.clone(), key(task.origin.key));
        task.then(move |item, draw| stream.run(draw.vary(key), || f(item, draw.vary(key))))
    })
}

/// Notes that `change` runs a user's closure, which may bring data of its own or other labels.
fn by_user<T: Send + 'static, U: Send + 'static>(
    samples: Samples<T>,
    change: impl FnOnce(Samples<T>) -> Samples<U>,
) -> Samples<U> {
    let before = samples.access.indexed();
    let mut changed = change(samples);
    changed.plan = changed.plan.with(Fact::UnseenData, "map").without(Fact::Listed);
    changed.plan.batching = changed.plan.batching.mapped();
    changed.plan.sources.iter_mut().for_each(|source| source.may_be_keys |= source.is_list);
    meaning::note_map(before, &mut changed);
    changed
}

pub(in crate::data) fn schedule<D: Dataset + 'static>(
    name: &str,
    input: D,
    change: impl Fn(&mut Schedule) + Send + Sync + 'static,
) -> Pipeline<D::Item> {
    Pipeline::adapt(name, input, move |mut samples, _| {
        change(&mut samples.plan.schedule);
        Ok(samples)
    })
}
