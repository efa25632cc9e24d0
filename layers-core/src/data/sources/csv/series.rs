//! Gives each row its place in a series, with a gap wherever a row that was left out may belong.

use std::collections::{BTreeSet, HashSet};

use super::gaps::{Gaps, Step};
use super::time::Clock;
use crate::data::place::{Place, Time};

/// What a row tells of its place. One that was left out may lack a part.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub(super) line: usize,
    pub(super) group: Option<u64>,
    pub(super) time: Option<Time>,
}

#[derive(Default)]
pub(super) struct Series {
    /// Of the rows that stay, if there is a group or a time.
    places: Vec<Place>,
    /// The rows that were left out, by their group and time, or without a time by their group and line.
    timed: BTreeSet<(Option<u64>, Time)>,
    untimed: BTreeSet<(Option<u64>, usize)>,
}

impl Series {
    pub(super) fn keep(&mut self, Spot { group, time, .. }: Spot) {
        if group.is_some() || time.is_some() {
            self.places.push(Place { group, span: time.map(|time| [time; 2]), ..Place::default() });
        }
    }

    pub(super) fn leave_out(&mut self, Spot { line, group, time }: Spot) {
        match time {
            Some(time) => self.timed.insert((group, time)),
            None => self.untimed.insert((group, line)),
        };
    }

    /// The places of the rows in `lines`, or none if they are one plain series, and why windows would be wrong.
    pub(super) fn finish(
        self,
        lines: &[usize],
        clock: &Clock,
        max_gap: Option<usize>,
    ) -> (Vec<Place>, Option<String>) {
        let Self { mut places, timed, untimed } = self;
        if !untimed.is_empty() {
            places.resize(lines.len(), Place::default());
        }
        // For each series, whether its lines rise with time, and whether they fall.
        let mut directions = HashSet::new();
        let (order, start) = (Place::in_series(&places), places.first().and_then(|it| it.span));
        let (mut follows_gap, mut steps) = (vec![false; places.len()], Vec::new());
        for pair in order.windows(2) {
            let (before, place) = (places[pair[0]], places[pair[1]]);
            if before.group != place.group {
                continue;
            }
            let [a, b] = [lines[pair[0]], lines[pair[1]]];
            directions.insert((place.group, a < b));
            let has_gap = [place.group, None].into_iter().any(|group| {
                let by_time = before.span.zip(place.span).is_some_and(|([from, _], [to, _])| {
                    timed.range((group, from)..(group, to)).any(|(_, time)| *time > from)
                });
                by_time || untimed.range((group, a.min(b))..(group, a.max(b))).next().is_some()
            });
            follows_gap[pair[1]] = has_gap;
            if let (Some([start, _]), Some([from, _]), Some([to, _]), false) =
                (start, before.span, place.span, has_gap)
            {
                let times = [from, to].map(|time| clock.between(start, time));
                steps.extend((times[0] < times[1]).then_some(Step {
                    group: place.group,
                    rows: [pair[0], pair[1]],
                    times,
                }));
            }
        }
        let Gaps { found, is_steady } =
            Gaps::find(&steps, start.and_then(|[start, _]| clock.date(start)), clock.has_zone);
        for ([_, row], missing) in &found {
            follows_gap[*row] = max_gap.is_some_and(|most| *missing > most);
        }
        for pair in order.windows(2) {
            if places[pair[0]].group == places[pair[1]].group {
                places[pair[1]].step = places[pair[0]].step + 1 + usize::from(follows_gap[pair[1]]);
            }
        }
        let longest =
            found.iter().max_by_key(|(_, missing)| missing).filter(|_| is_steady && max_gap.is_none());
        let gap = longest.map(|([a, b], missing)| {
            format!(
                "its times have gaps, of which the longest lacks {missing} of the usual steps between lines {} and {}; \
                 read it with `max_gap(0)` so that no window spans a gap, or `max_gap({missing})` so that all may",
                lines[*a], lines[*b]
            )
        });
        let is_unsorted = |group| directions.contains(&(group, true)) && directions.contains(&(group, false));
        let is_any_unsorted = directions.iter().any(|(group, _)| is_unsorted(*group));
        let lost =
            untimed.iter().find(|(group, _)| is_unsorted(*group) || (group.is_none() && is_any_unsorted));
        let fault = lost.map(|(_, line)| {
            format!(
                "line {line} has no time and the rows are not in the order of time, so its gap could be anywhere; fill \
                 it in, or remove the line"
            )
        });
        (places, fault.or(gap))
    }
}
