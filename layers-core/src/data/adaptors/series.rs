//! Adaptors that tell which samples belong together, and make windows of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::batch::gather;
use super::transform;
use crate::Tensor;
use crate::data::place::{Place, Time};
use crate::data::plan::{Fact, Plan};
use crate::data::samples::Lookup;
use crate::data::task::Origin;
use crate::data::{Collate, Dataset, Pipeline, Samples};
use crate::error::{Result, bail, ensure};

impl<T: Send + 'static> Samples<T> {
    /// The place of each sample. No sample is read.
    pub(super) fn places(&self, adaptor: &str) -> Result<(Vec<Place>, Lookup<T>)> {
        self.plan.require_fixed_order(adaptor)?;
        let (size, lookup) = self.random_access(adaptor, self.plan.instead_of_a_stream())?;
        ensure!(
            u32::try_from(size).is_ok(),
            Memory,
            "`{adaptor}` cannot hold an order for {size} samples; `take` fewer"
        );
        let mut places = Vec::new();
        ensure!(
            places.try_reserve_exact(size).is_ok(),
            Memory,
            "`{adaptor}` cannot hold an order for {size} samples"
        );
        places.extend((0..size).map(|index| lookup(index).origin.place));
        self.plan.complete(&mut places, adaptor)?;
        Ok((places, lookup))
    }
}

impl Plan {
    /// Whether position stands in for time, though it mostly tells the group. Groups that take turns are in order of time.
    pub(super) fn is_timed_by_group(&self, places: &[Place]) -> bool {
        let pairs = places.len().saturating_sub(1);
        let alike = places.windows(2).filter(|pair| pair[0].group == pair[1].group).count();
        self.is(Fact::TimedByGroup) || (!self.is(Fact::Timed) && alike < pairs && 2 * alike >= pairs)
    }

    /// For an `adaptor` to which the direction of time matters.
    pub(super) fn require_oldest_first(&self, adaptor: &str) -> Result<()> {
        ensure!(
            self.is(Fact::Timed) || !self.is(Fact::NewestFirst),
            Data,
            "`{adaptor}` takes the order of the rows for that of time, but their file's dates fall; name their column in \
             `Csv::time`"
        );
        Ok(())
    }

    /// Gives samples without a time their position as one.
    fn complete(&self, places: &mut [Place], adaptor: &str) -> Result<()> {
        let is_known = |it: &Place| {
            it.group.is_some() == self.is(Fact::Grouped) && it.span.is_some() == self.is(Fact::Timed)
        };
        ensure!(
            places.iter().all(is_known),
            Data,
            "`{adaptor}` needs the group and time of each sample; call it before `batch`, and give them to both sides of a `chain`"
        );
        places
            .iter_mut()
            .zip(0..)
            .for_each(|(place, at)| _ = place.span.get_or_insert([Time::new(f64::from(at), 0); 2]));
        Ok(())
    }
}

pub(in crate::data) fn grouped<D: Dataset + 'static>(input: D, groups: Vec<u64>) -> Pipeline<D::Item> {
    let (mut checksum, mut counts) = (flate2::Crc::new(), HashMap::new());
    let step_in = |group: u64| {
        checksum.update(&group.to_le_bytes());
        (group, *counts.entry(group).and_modify(|count| *count += 1).or_insert(0))
    };
    let groups: Arc<[(u64, usize)]> = groups.into_iter().map(step_in).collect();
    Pipeline::adapt("Grouped", input, move |samples, _| {
        samples.plan.require_fixed_order("grouped")?;
        let (size, lookup) = samples.random_access("grouped", "call it before any filter")?;
        ensure!(
            groups.len() == size,
            Value,
            "`grouped` expects a group for each of {size} samples, but got {}",
            groups.len()
        );
        let (plan, groups) =
            (samples.plan.step(format_args!("grouped(#{:08x})", checksum.sum())), groups.clone());
        ensure!(
            !plan.is(Fact::Timed),
            Data,
            "`grouped` cannot follow `windows` or `Csv::time`; call it first, or use `Csv::group`"
        );
        Ok(Samples::lookup(plan.with(Fact::Grouped, "grouped"), size, move |index| {
            let (mut task, (group, step)) = (lookup(index), groups[index]);
            task.origin.place = Place { group: Some(group), step, ..Place::default() };
            task
        }))
    })
}

pub(in crate::data) fn windows<D: Dataset + 'static>(input: D, length: usize) -> Pipeline<Vec<D::Item>> {
    Pipeline::adapt("Windows", input, move |samples, _| {
        if length > 1 {
            samples.plan.require_oldest_first("windows")?;
        }
        let (places, lookup) = samples.places("windows")?;
        let (order, starts) = runs(&samples.plan, &places, length)?;
        let (has_times_by_group, size) = (samples.plan.is_timed_by_group(&places), places.len());
        let firsts = Vec::from_iter(starts.iter().map(|start| order[*start]));
        // The other side of a `zip` must have its windows at the same rows.
        let plan = match firsts.iter().copied().eq(0..=size - length) {
            true => samples.plan.step(format_args!("windows({length})")),
            false => {
                let step =
                    format_args!("windows({length}, by time, group and gaps #{:08x})", checksum(&firsts));
                samples.plan.moving("windows", Some(size), None, step)
            }
        };
        let mut plan = (plan.with(Fact::Timed, "windows").with(Fact::AnyRowLabels, "windows"))
            .with(Fact::Listed, "windows")
            .with_if(has_times_by_group, Fact::TimedByGroup, "windows")
            .with_if(length > 1, Fact::Overlapping, "windows");
        plan.twofold_column = None;
        Ok(Samples::lookup(plan, starts.len(), move |index| {
            let (rows, lookup) = (order[starts[index]..][..length].to_vec(), lookup.clone());
            let (first, last) = (places[rows[0]], places[rows[length - 1]]);
            let mut origin = Origin::window(index);
            origin.row = lookup(rows[length - 1]).origin.row;
            origin.place = Place { span: first.span.zip(last.span).map(|(a, b)| [a[0], b[1]]), ..last };
            gather(origin, rows.into_iter().map(move |row| lookup(row)))
        }))
    })
}

pub(in crate::data) fn forecast<L: Send + 'static>(
    input: impl Dataset<Item = (Tensor, L)> + 'static,
    length: usize,
    ahead: usize,
) -> Pipeline<(Tensor, L)> {
    let input = Pipeline::adapt("Forecast", input, move |samples, _| {
        ensure!(length > 0, Value, "`forecast` expects a length of at least 1, but got 0");
        if ahead == 0 {
            samples.require_hidden_label()?;
        }
        Ok(samples)
    });
    let windows =
        Pipeline::adapt("Windows", windows(input, length.saturating_add(ahead)), move |samples, _| {
            let plan = samples.plan.step(format_args!("forecast({ahead})")).without(Fact::AnyRowLabels);
            Ok(Samples { plan, ..samples })
        });
    transform::stack("Forecast", windows, move |mut rows| {
        let inputs = Tensor::collate(rows[..length].iter().map(|(input, _)| input.clone()).collect())?;
        Ok((inputs, rows.pop().expect("a window has rows").1))
    })
}

/// Tells one choice of samples from another.
pub(super) fn checksum(indices: &[usize]) -> u32 {
    let mut checksum = flate2::Crc::new();
    indices.iter().for_each(|index| checksum.update(&(*index as u64).to_le_bytes()));
    checksum.sum()
}

/// The samples in series, and each position there at which `length` follow one another without a gap.
fn runs(plan: &Plan, places: &[Place], length: usize) -> Result<(Vec<usize>, Vec<usize>)> {
    ensure!(length > 0, Value, "`windows` expects a length of at least 1, but got 0");
    if let Some(fault) = plan.series_fault.as_ref().filter(|_| length > 1) {
        bail!(Data, "`windows` cannot tell which rows follow one another in {fault}");
    }
    if let Some(cause) = plan.cause(Fact::Scattered) {
        bail!(
            Data,
            "`windows` needs samples that follow one another, but `{cause}` left out some; use `split_by_time`, or call `windows` first"
        );
    }
    let (order, mut starts, mut run, mut longest) = (Place::in_series(places), Vec::new(), 0, 0);
    let mut id_changes = 0;
    for (position, &row) in order.iter().enumerate() {
        let (place, before) = (places[row], position.checked_sub(1).map(|it| places[order[it]]));
        let before = before.filter(|before| before.group == place.group);
        ensure!(
            before.is_none_or(|before| before.span != place.span),
            Data,
            "`windows` found two samples of one series at one time, such as sample {row}; if there are several series, \
             name their column in `Csv::group`, and if not, sort the file and leave out `time`"
        );
        run = if before.is_some_and(|before| before.step + 1 == place.step) { run + 1 } else { 1 };
        id_changes += usize::from(
            run > 1 && before.is_some_and(|before| before.group.is_none() && before.id != place.id),
        );
        longest = longest.max(run);
        starts.extend((run >= length).then(|| position + 1 - length));
    }
    // Ids name no series if they only repeat now and then, or take turns along one line of time.
    let ids = || places.iter().filter_map(|it| it.id);
    let take_turns = plan.is(Fact::Timed) && 2 * id_changes >= places.len();
    ensure!(
        length == 1
            || id_changes == 0
            || take_turns
            || 2 * ids().collect::<HashSet<_>>().len() > ids().count(),
        Data,
        "a window would hold the rows of several ids; if each id is a series, name its column in `Csv::group`, and if all \
         rows are one series, in `ignore` instead of `id`"
    );
    ensure!(
        longest >= length,
        Data,
        "a window needs {length} samples in a row, but the longest series without a gap has {longest}; use a shorter one"
    );
    Ok((order, starts))
}
