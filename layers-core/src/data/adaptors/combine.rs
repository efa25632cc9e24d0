//! Adaptors that join datasets, or epochs of one.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::Tensor;
use crate::data::meaning;
use crate::data::overlap::Rows;
use crate::data::pipeline::opener;
use crate::data::plan::{Cycling, Fact, Held, Move, Plan};
use crate::data::random::{StepStream, mix};
use crate::data::samples::{Access, Lookup};
use crate::data::task::{Origin, Task, Tasks};
use crate::data::workers::is_abandoned;
use crate::data::{Dataset, Pipeline, Samples};
use crate::error::{Result, bail, ensure, err};

/// How many passes of a `repeat` stay open. One that was closed is opened again when needed.
const OPEN_PASSES: usize = 256;
const UNRELATED: &str = "or use `zip_unrelated` if the sides do not belong together";

pub(in crate::data) fn chain<T: Send + 'static>(
    first: impl Dataset<Item = T> + 'static,
    second: impl Dataset<Item = T> + 'static,
) -> Pipeline<T> {
    let (second, shares_ids) = (opener(second), OnceLock::new());
    Pipeline::adapt("Chain", first, move |first, epoch| {
        let count = first.plan.sources.len();
        let second = second(epoch)?;
        // A clone has the same seeds, but is there to be augmented in another way.
        let is_clone = first.plan.is_clone_of(&second.plan);
        let after_first = move |mut task: Task<T>| {
            task.origin.row.source += count;
            if is_clone { task.drawn(1) } else { task.copy(1) }
        };
        let (first, second) = (first.map_tasks(|it| it.copy(0)), second.map_tasks(after_first));
        let size = first.size().zip(second.size()).and_then(|(a, b)| a.checked_add(b));
        let meanings = meaning::chain(&first.plan.meanings, &second.plan.meanings)?;
        let shares_ids = *shares_ids.get_or_init(|| have_common_id(&first, &second));
        // The parts of one source are still its samples, in another order.
        let (own, other) = (&first.plan.sources[0], &second.plan.sources[0]);
        let rejoined = first.plan.source_size.filter(|_| !own.cuts.is_empty() && own.is(other));
        let mut plan = first.plan.join("chain", second.plan).without(Fact::Mixed).with_if(
            shares_ids,
            Fact::SharedIds,
            "chain",
        );
        (plan.meanings, plan.source_size) = (meanings, rejoined.or(plan.source_size));
        // One list of keys may fetch other data on each side.
        for (source, side) in plan.sources.iter_mut().zip(0..).filter(|(it, _)| it.may_be_keys) {
            source.recipe += &format!("[{side}]");
        }
        Ok(match (size, first.access, second.access) {
            (Some(size), Access::Indexed(border, first), Access::Indexed(_, second)) => {
                Samples::lookup(plan, size, move |i| if i < border { first(i) } else { second(i - border) })
            }
            (_, first, second) => Samples::queue(plan, size, first.into_tasks().chain(second.into_tasks())),
        })
    })
}

fn have_common_id<T: Send + 'static>(first: &Samples<T>, second: &Samples<T>) -> bool {
    let ids = |it: &Samples<T>| {
        let indexed = it.access.indexed().filter(|_| it.plan.sources.iter().any(|it| it.ids.is_some()));
        indexed
            .into_iter()
            .flat_map(|(size, lookup)| (0..size).filter_map(move |at| lookup(at).origin.place.id))
    };
    let own: HashSet<u64> = ids(first).collect();
    !own.is_empty() && ids(second).any(|it| own.contains(&it))
}

/// Watches two sides that had one random transform. They may be an image and its mask, or one may get noise. But the same
/// image twice, again and again, was meant as two views.
#[derive(Default)]
struct Views {
    have_differed: AtomicBool,
    equal_pairs: AtomicUsize,
}

impl Views {
    fn require_two(&self, left: &dyn Any, right: &dyn Any) -> Result<()> {
        const BY_CHANCE: usize = 64;
        fn image(item: &dyn Any) -> Option<&Tensor> {
            let labelled = || item.downcast_ref::<(Tensor, i64)>().map(|it| &it.0);
            item.downcast_ref().or_else(labelled).filter(|it| it.ndims() == 3)
        }
        let images = image(left).zip(image(right)).filter(|_| !self.have_differed.load(Ordering::Relaxed));
        let Some((left, right)) = images else { return Ok(()) };
        if left.to_le_bytes()? != right.to_le_bytes()? {
            self.have_differed.store(true, Ordering::Relaxed);
            return Ok(());
        }
        ensure!(
            self.equal_pairs.fetch_add(1, Ordering::Relaxed) < BY_CHANCE,
            Data,
            "`zip` pairs each image with itself, since both sides draw the same random numbers; give each its own \
             `transform` with another seed, or for one image twice `map` it to a pair"
        );
        Ok(())
    }
}

pub(in crate::data) fn zip<A: Dataset + 'static, B: Dataset + 'static>(
    left: A,
    right: B,
    are_related: bool,
) -> Pipeline<(A::Item, B::Item)> {
    // Sides that only begin alike may be an image and its mask, but a clone is there to give a second view.
    let is_second_view = left.cursor().is_twin_of(right.cursor());
    let (right, must_check_ids) = (opener(right), AtomicBool::new(are_related));
    let views = Arc::new(Views::default());
    Pipeline::adapt("Zip", left, move |left, epoch| {
        let right = right(epoch)?;
        let right = if is_second_view { right.map_tasks(|it| it.drawn(1)) } else { right };
        let may_be_one_view =
            !is_second_view && left.plan.is(Fact::Augmented) && left.plan.is_clone_of(&right.plan);
        let views = may_be_one_view.then(|| Arc::clone(&views));
        let sizes = left.size().zip(right.size());
        if let Some((a, b)) = sizes {
            ensure!(a == b, Data, "`zip` expects datasets of one size, but they have {a} and {b} items");
        }
        let sifted_by = if are_related { require_same_moves(&left.plan, &right.plan)? } else { None };
        // Both sides move alike, so one epoch shows all.
        if must_check_ids.load(Ordering::Relaxed) && sizes.is_some() {
            Rows::of(&left).zip(Rows::of(&right)).map_or(Ok(()), |(a, b)| a.require_same_ids(&b))?;
            must_check_ids.store(false, Ordering::Relaxed);
        }
        // A side that ends must keep its partners.
        let cycles = [&left.plan.cycling, &right.plan.cycling];
        let may_skip = cycles.iter().all(|it| it.endless || !it.skips.is_empty());
        let skips = cycles.iter().filter(|_| may_skip).flat_map(|it| it.skips.clone()).collect();
        let mut sources = left.plan.sources.clone();
        for source in &mut sources {
            source.contents.extend(right.plan.sources.iter().flat_map(|it| it.contents.clone()));
            // A list of keys may be all that is known of the left side.
            source.may_be_keys |= source.is_list && right.plan.is(Fact::UnseenData);
        }
        let (moves, source_size) = (left.plan.moves.clone(), left.plan.source_size);
        // A closure may have taken the column out.
        let is_plain = are_related && !(left.plan.is(Fact::UnseenData) || right.plan.is(Fact::UnseenData));
        let as_both = match (&left.plan.twofold_column, &right.plan.twofold_column) {
            (Some((name, a)), Some((other, b))) if is_plain && a != b && Arc::ptr_eq(name, other) => {
                Some((name.clone(), Held::Both))
            }
            _ => None,
        };
        let mut plan = left.plan.join("zip", right.plan);
        plan.twofold_column = as_both.or(plan.twofold_column);
        (plan.cycling.skips, plan.moves, plan.source_size, plan.sources) =
            (skips, moves, source_size, sources);
        let pair = move |a: Task<A::Item>, b: Task<B::Item>| {
            let mut origin = a.origin.without_class();
            origin.place = origin.place.or(b.origin.place);
            let views = views.clone();
            Task::new(origin, move |draw| {
                let pair = (a.run_for(draw)?, b.run_for(draw)?);
                views.iter().try_for_each(|it| it.require_two(&pair.0, &pair.1))?;
                Ok(pair)
            })
        };
        let (left, right) = match (left.access, right.access) {
            (Access::Indexed(size, a), Access::Indexed(_, b)) => {
                return Ok(Samples::lookup(plan, size, move |index| pair(a(index), b(index))));
            }
            (left, right) => (left.into_tasks(), right.into_tasks()),
        };
        let mut streams = Some((left, right));
        let pairs = (0..).map_while(move |index| {
            let (left, right) = streams.as_mut()?;
            let error = match (left.next(), right.next(), sifted_by) {
                (Some(a), Some(b), Some(cause)) if a.origin.index != b.origin.index => err!(
                    Data,
                    "`zip` would pair {} with {}, since each side left out others; call `zip` before `{cause}`, {UNRELATED}",
                    a.origin,
                    b.origin
                ),
                (Some(a), Some(b), _) => return Some(pair(a, b)),
                (None, None, _) => return None,
                _ => err!(
                    Data,
                    "`zip` expects datasets of one size, but one ends after {index}; `take` as many of the other"
                ),
            };
            streams = None;
            Some(Task::done(Origin::sample(index), Err(error)))
        });
        Ok(Samples::queue(plan, sizes.map(|(size, _)| size), pairs))
    })
}

/// Refuses sides whose samples would part company. Gives the filter after which only reading them can tell.
fn require_same_moves(left: &Plan, right: &Plan) -> Result<Option<&'static str>> {
    if let Some(cause) = left.cause(Fact::Reordered).xor(right.cause(Fact::Reordered)) {
        bail!(
            Data,
            "`zip` pairs items by their place, but `{cause}` moves those of one side only; call `zip` \
             before `{cause}`, {UNRELATED}"
        );
    }
    ensure!(
        left.left_out.zip(right.left_out).is_none_or(|(a, b)| a == b),
        Data,
        "`zip` pairs items by their place, but `drop_missing` left out other rows on each side; put both in one file, {UNRELATED}"
    );
    let have_one_size = left.source_size.is_some() && left.source_size == right.source_size;
    let at = left.moves.iter().zip(&right.moves).take_while(|(a, b)| a == b).count();
    let (a, b) = (left.moves.get(at), right.moves.get(at));
    let Some(cause) = a.or(b).map(|it| it.adaptor) else {
        let sifted = [left, right].map(|it| it.cause(Fact::Sifted));
        return Ok(if have_one_size { sifted[0].or(sifted[1]) } else { sifted[0].and(sifted[1]) });
    };
    // Sides of other sizes never had a sample for each other's, as when one was computed from a part of the other.
    let may_match = |(a, b): (&Move, &Move)| a.size.zip(b.size).is_none_or(|(a, b)| a == b);
    let [step, other] = [a, b].map(|it| it.map_or("nothing".into(), |it| format!("`{}`", it.step)));
    ensure!(
        !have_one_size && !a.zip(b).is_some_and(may_match),
        Data,
        "`zip` pairs items by their place, but its sides were moved with other seeds or steps, {step} and {other}; call \
         `zip` before `{cause}`, {UNRELATED}"
    );
    if let Some((step, (own, other))) =
        a.zip(b).filter(|(a, b)| a.step == b.step).and_then(|(a, b)| Some((&a.step, a.size.zip(b.size)?)))
    {
        ensure!(
            own == other,
            Data,
            "`zip` expects datasets of one size, but before `{step}` they have {own} and {other} items; mend that, {UNRELATED}"
        );
    }
    Ok(None)
}

/// Repeats `count` times, or without end.
pub(in crate::data) fn repeat<D: Dataset + 'static>(input: D, count: Option<usize>) -> Pipeline<D::Item> {
    let input = opener(input);
    Pipeline::source(if count.is_some() { "Repeat" } else { "Cycle" }, move |epoch| {
        let input = input.clone();
        let start = count.map_or(mix(epoch, 0), |count| epoch.wrapping_mul(count as u64));
        let first = input(start)?;
        let (each, stream) = (first.size(), StepStream::new());
        let open = move |pass: usize| {
            let samples = stream.run(pass as u64, || input(start.wrapping_add(pass as u64)))?;
            ensure!(samples.size() == each, Data, "a repeated dataset must have one size in every epoch");
            Ok(samples.map_tasks(move |task| task.copy(pass)))
        };
        let mut plan = first.plan;
        plan.dropped = Arc::default();
        let Some(count) = count else {
            let endless = each.is_some_and(|each| each > 0);
            let first_pass = each.filter(|_| !plan.is(Fact::Repeated)).unwrap_or(0);
            let skipped = Arc::default();
            let skips = (!plan.is(Fact::Mixed)).then(|| (Arc::clone(&skipped), 1)).into_iter().collect();
            let mut plan = plan.step(format_args!("cycle()")).with(Fact::Repeated, "cycle");
            plan.cycling = Cycling { skips, sifted_by: None, first_pass, endless };
            return Ok(passes(plan, None, None, skipped, open));
        };
        let plan = plan.step(format_args!("repeat({count})")).with_if(count > 1, Fact::Repeated, "repeat");
        let size = each.map(|each| each.checked_mul(count).ok_or(each)).transpose();
        let size = match size {
            Ok(size) => size,
            Err(each) => bail!(Value, "`repeat({count})` of {each} items is too many to count; use `cycle`"),
        };
        Ok(match first.access {
            Access::Indexed(each, _) => Samples::lookup(plan, each * count, any_pass(each, open)),
            Access::Stream(..) => passes(plan, size, Some(count), Arc::default(), open),
        })
    })
}

fn any_pass<T: Send + 'static>(
    each: usize,
    open: impl Fn(usize) -> Result<Samples<T>> + Send + Sync + 'static,
) -> impl Fn(usize) -> Task<T> + Send + Sync + 'static {
    let opened = Mutex::new(HashMap::<usize, Lookup<T>>::new());
    let lookup_of = move |pass: usize| -> Result<Lookup<T>> {
        let mut opened = opened.lock();
        if let Some(lookup) = opened.get(&pass) {
            return Ok(lookup.clone());
        }
        if opened.len() == OPEN_PASSES {
            opened.clear();
        }
        let (_, lookup) = open(pass)?.random_access("repeat", "keep it indexed in every epoch")?;
        opened.insert(pass, lookup.clone());
        Ok(lookup)
    };
    move |index| match lookup_of(index / each) {
        Ok(lookup) => lookup(index % each),
        Err(error) => Task::done(Origin::sample(index % each), Err(error)),
    }
}

/// The passes one after another, but for the first `skipped` items. Without a `count`, they end at one that yields nothing.
fn passes<T: Send + 'static>(
    plan: Plan,
    size: Option<usize>,
    count: Option<usize>,
    skipped: Arc<AtomicUsize>,
    open: impl Fn(usize) -> Result<Samples<T>> + Send + 'static,
) -> Samples<T> {
    let dropped = plan.dropped.clone();
    let passes = (0..count.unwrap_or(usize::MAX)).map_while(move |pass| {
        let tasks: Tasks<T> = match open(pass) {
            Ok(samples) => {
                dropped.follow(samples.plan.dropped);
                samples.access.into_tasks()
            }
            Err(error) => Box::new(std::iter::once(Task::done(Origin::sample(0), Err(error)))),
        };
        let mut tasks = tasks.peekable();
        let goes_on = count.is_some() || tasks.peek().is_some();
        let wanted = skipped.load(Ordering::Relaxed);
        let passed = tasks.by_ref().take(wanted).take_while(|_| !is_abandoned()).count();
        // A pass that ends before so many shows the length of all.
        skipped.store(if passed == 0 { 0 } else { (wanted - passed) % passed }, Ordering::Relaxed);
        goes_on.then_some(tasks)
    });
    Samples::queue(plan, size, passes.flatten())
}
