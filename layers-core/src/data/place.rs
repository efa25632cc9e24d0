//! Where a sample lies among related ones, so that no split parts those that share information.

use super::random::mix;

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// A hash of the group's name.
    pub(super) group: Option<u64>,
    /// The first and the last time that the sample covers.
    pub(super) span: Option<[f64; 2]>,
    /// Rises by one from each sample of a series to the next, and by more where some are missing.
    pub(super) step: usize,
}

impl Place {
    /// It is the same in every release, since the parts of a split follow from it.
    pub(super) fn group_of(name: &str) -> u64 {
        name.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
    }

    /// The place of a pair.
    pub(super) fn or(self, other: Self) -> Self {
        let step = if self.group.is_some() || self.span.is_some() { self.step } else { other.step };
        Self { group: self.group.or(other.group), span: self.span.or(other.span), step }
    }

    /// Numbers the steps within each group, in the order of time, or else in that of `places`.
    pub(super) fn count_steps(places: &mut [Self]) {
        let order = Self::in_series(places);
        for series in Vec::from_iter(order.chunk_by(|a, b| places[*a].group == places[*b].group)) {
            series.iter().zip(0..).for_each(|(at, step)| places[*at].step = step);
        }
    }

    /// The indices of `places`, with each group's together and in the order of time. The groups keep their order.
    pub(super) fn in_series(places: &[Self]) -> Vec<usize> {
        let mut groups = indexmap::IndexMap::<_, Vec<usize>>::new();
        places.iter().zip(0..).for_each(|(place, at)| groups.entry(place.group).or_default().push(at));
        let end = |at: usize| places[at].span.map_or(0.0, |[_, end]| end);
        groups.values_mut().for_each(|series| series.sort_by(|a, b| end(*a).total_cmp(&end(*b))));
        groups.into_values().flatten().collect()
    }
}
