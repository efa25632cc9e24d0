//! Gives each row its place in a series, with a gap wherever a row that was left out may belong.

use std::collections::{BTreeSet, HashSet};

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
            self.places.push(Place { group, span: time.map(|time| [time; 2]), step: 0 });
        }
    }

    pub(super) fn leave_out(&mut self, Spot { line, group, time }: Spot) {
        match time {
            Some(time) => self.timed.insert((group, time)),
            None => self.untimed.insert((group, line)),
        };
    }

    /// The places of the rows in `lines`, or none if they are one plain series, and why windows would be wrong.
    pub(super) fn finish(self, lines: &[usize]) -> (Vec<Place>, Option<String>) {
        let Self { mut places, timed, untimed } = self;
        if !untimed.is_empty() {
            places.resize(lines.len(), Place::default());
        }
        // For each series, whether its lines rise with time, and whether they fall.
        let mut directions = HashSet::new();
        for pair in Place::in_series(&places).windows(2) {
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
            places[pair[1]].step = before.step + 1 + usize::from(has_gap);
        }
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
        (places, fault)
    }
}
