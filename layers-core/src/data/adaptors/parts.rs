//! Splits and folds in which what is held out shares no group with the rest, and has no label in a row that the rest reads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::series::checksum;
use crate::data::pipeline::{Opener, opener};
use crate::data::place::{Place, Time};
use crate::data::plan::{Fact, Plan};
use crate::data::random::Purpose;
use crate::data::{Dataset, Pipeline, Random, Samples, samples_of};
use crate::error::{Result, bail, ensure};
use crate::sorting::Order;

/// The rest, and what is held out.
pub(in crate::data) type Parts<T> = (Pipeline<T>, Pipeline<T>);

#[derive(Clone, Copy)]
pub(in crate::data) enum Scheme {
    Groups { fraction: f64, seed: u64 },
    Last { fraction: f64 },
    Folds { count: usize, seed: u64 },
    Expanding { count: usize },
}

pub(in crate::data) fn parts<D: Dataset + 'static>(input: D, scheme: Scheme) -> Result<Vec<Parts<D::Item>>> {
    let (adaptor, first) = (scheme.adaptor(), samples_of(&input, 0)?);
    first.plan.require_fit_to_split(adaptor)?;
    let (places, _) = first.places(adaptor)?;
    let size = places.len();
    let cuts = Arc::new(Cuts::new(scheme, places, &first.plan)?);
    let input = opener(input);
    let part = |fold, is_held| part(input.clone(), size, cuts.clone(), fold, is_held);
    Ok(cuts.held.clone().map(|fold| (part(fold, false), part(fold, true))).collect())
}

fn part<T: Send + 'static>(
    input: Opener<T>,
    size: usize,
    cuts: Arc<Cuts>,
    fold: usize,
    is_held: bool,
) -> Pipeline<T> {
    Pipeline::source("Split", move |epoch| {
        let (samples, adaptor) = (input(epoch)?, cuts.scheme.adaptor());
        let (found, lookup) = samples.random_access(adaptor, "keep it indexed in every epoch")?;
        ensure!(
            found == size,
            Data,
            "`{adaptor}` needs the same samples in every epoch, but their number changed in epoch {epoch}"
        );
        let chosen = cuts.chosen(fold, is_held);
        let step = format_args!(
            "{adaptor}({})[{fold}][{}]#{:08x}",
            cuts.scheme.arguments(),
            u8::from(is_held),
            checksum(&chosen)
        );
        let scatters = !cuts.is_in_time && !samples.plan.is(Fact::Grouped);
        let plan = samples.plan.cutting(adaptor, Some(size), is_held, step).with_if(
            scatters,
            Fact::Scattered,
            adaptor,
        );
        Ok(Samples::lookup(plan, chosen.len(), move |index| lookup(chosen[index])))
    })
}

impl Scheme {
    fn adaptor(self) -> &'static str {
        match self {
            Self::Groups { .. } => "split",
            Self::Last { .. } => "split_by_time",
            Self::Folds { .. } => "folds",
            Self::Expanding { .. } => "folds_by_time",
        }
    }

    fn arguments(self) -> String {
        match self {
            Self::Groups { fraction, seed } => format!("{fraction}, {seed}, by groups"),
            Self::Last { fraction } => fraction.to_string(),
            Self::Folds { count, seed } => format!("{count}, {seed}"),
            Self::Expanding { count } => count.to_string(),
        }
    }
}

struct Cuts {
    scheme: Scheme,
    places: Vec<Place>,
    /// For each sample.
    folds: Vec<usize>,
    /// The folds that are held out in turn.
    held: std::ops::Range<usize>,
    /// Whether each fold is a stretch of time.
    is_in_time: bool,
    /// Whether the first label that is held out may be in a sample's first row, rather than its last.
    may_label_any_row: bool,
}

impl Cuts {
    fn new(scheme: Scheme, places: Vec<Place>, plan: &Plan) -> Result<Self> {
        let (adaptor, size) = (scheme.adaptor(), places.len());
        let (overlaps, may_label_any_row) = (plan.is(Fact::Overlapping), plan.is(Fact::AnyRowLabels));
        let is_by_time = matches!(scheme, Scheme::Last { .. } | Scheme::Expanding { .. });
        if is_by_time {
            plan.require_oldest_first(adaptor)?;
        }
        ensure!(
            !(is_by_time && plan.is_timed_by_group(&places)),
            Data,
            "`{adaptor}` would hold out the last groups, not the latest rows, as the samples have no time and lie group \
             after group; name the column in `Csv::time`, or hold out groups with `split` or `folds`"
        );
        let has_groups = places.first().is_some_and(|it| it.group.is_some());
        let share = |fraction: f64| {
            ensure!(
                fraction > 0.0 && fraction < 1.0,
                Value,
                "`{adaptor}` expects the fraction to hold out, between 0 and 1, but got {fraction}"
            );
            Ok((size as f64 * fraction).round() as usize)
        };
        let (folds, held, is_in_time) = match scheme {
            Scheme::Groups { fraction, seed } => {
                (hold_out(groups(&places, seed)?, size, share(fraction)?), 1..2, false)
            }
            Scheme::Last { fraction } => (stretches(&places, &[size - share(fraction)?]), 1..2, true),
            Scheme::Folds { count, .. } | Scheme::Expanding { count } if !(2..=size).contains(&count) => {
                bail!(Value, "`{adaptor}` expects from 2 to {size} folds of {size} samples, but got {count}")
            }
            Scheme::Folds { count, .. } if overlaps && !has_groups => (
                stretches(&places, &Vec::from_iter((1..count).map(|fold| fold * size / count))),
                0..count,
                true,
            ),
            Scheme::Folds { count, seed } => (balance(groups(&places, seed)?, size, count), 0..count, false),
            Scheme::Expanding { count } => {
                let starts = (1..=count).rev().map(|left| size - left * (size / (count + 1)));
                (stretches(&places, &Vec::from_iter(starts)), 1..count + 1, true)
            }
        };
        let cuts = Self { scheme, places, folds, held, is_in_time, may_label_any_row };
        let mut counts = vec![0; cuts.held.end];
        cuts.folds.iter().for_each(|fold| counts[*fold] += 1);
        let lacks_rest = |fold| is_in_time && cuts.chosen(fold, false).is_empty();
        let units = match (is_in_time, plan.is(Fact::SharedIds) && !has_groups) {
            (true, _) => "times, or windows that share no row,",
            (_, true) => "different ids",
            _ => "groups",
        };
        ensure!(
            !counts.contains(&0) && !cuts.held.clone().any(lacks_rest),
            Value,
            "`{adaptor}({})` would leave a part empty, as {size} samples have too few {units} for that",
            scheme.arguments()
        );
        Ok(cuts)
    }

    fn chosen(&self, fold: usize, is_held: bool) -> Vec<usize> {
        let all = 0..self.folds.len();
        if is_held || !self.is_in_time {
            return all.filter(|at| (self.folds[*at] == fold) == is_held).collect();
        }
        let labelled = |[from, to]: [Time; 2]| [if self.may_label_any_row { from } else { to }, to];
        let spans = self.chosen(fold, true).into_iter().map(|at| labelled(span(&self.places[at])));
        let [start, end] = spans.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or_default();
        let may_be_later = matches!(self.scheme, Scheme::Folds { .. });
        let is_apart = |[from, to]: [Time; 2]| to < start || (may_be_later && from > end);
        all.filter(|at| is_apart(span(&self.places[*at]))).collect()
    }
}

fn span(place: &Place) -> [Time; 2] {
    place.span.unwrap_or_default()
}

/// The samples of each group, with the groups in random order. Without one, those of an id are a group.
fn groups(places: &[Place], seed: u64) -> Result<Vec<Vec<usize>>> {
    let mut groups = IndexMap::<_, Vec<usize>>::new();
    places.iter().zip(0..).for_each(|(place, at)| {
        groups.entry(place.group.or(place.id).unwrap_or(at as u64)).or_default().push(at)
    });
    let order = Random::keyed(Purpose::Split, seed, 0, 0).permutation(groups.len())?;
    Ok(order.into_iter().map(|group| std::mem::take(&mut groups[group as usize])).collect())
}

/// Puts each group in fold 1 if that brings it nearer to `wanted` samples. If none does, the smallest goes there.
fn hold_out(groups: Vec<Vec<usize>>, size: usize, wanted: usize) -> Vec<usize> {
    let (mut folds, mut held) = (vec![0; size], 0);
    let smallest = groups.iter().map(Vec::len).min().unwrap_or(0);
    for group in &groups {
        let is_nearer = 2 * held + group.len() < 2 * wanted || (held == 0 && group.len() == smallest);
        if is_nearer && held + group.len() < size {
            group.iter().for_each(|at| folds[*at] = 1);
            held += group.len();
        }
    }
    folds
}

/// Gives each group, the largest first, to the fold that has the fewest samples.
fn balance(mut groups: Vec<Vec<usize>>, size: usize, count: usize) -> Vec<usize> {
    groups.order_by_key(|group| Reverse(group.len()));
    let (mut folds, mut loads) =
        (vec![0; size], BinaryHeap::from_iter((0..count).map(|fold| Reverse((0, fold)))));
    for group in groups {
        let mut lightest = loads.peek_mut().expect("there are folds");
        let Reverse((load, fold)) = &mut *lightest;
        group.iter().for_each(|at| folds[*at] = *fold);
        *load += group.len();
    }
    folds
}

/// Begins a new fold after each of so many samples in the order of time. Those of one time stay together.
fn stretches(places: &[Place], starts: &[usize]) -> Vec<usize> {
    let mut ends = Vec::from_iter(places.iter().map(|it| span(it)[1]));
    ends.order();
    let fold =
        |place| starts.partition_point(|start| ends.get(*start).is_some_and(|end| *end <= span(place)[1]));
    places.iter().map(fold).collect()
}
