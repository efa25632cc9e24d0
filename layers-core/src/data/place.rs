//! Where a sample lies among related ones, so that no split parts those that share information.

use super::random::mix;

/// A point in time: the rank of a number among all `f64`s, and a small rest that the number cannot hold.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time(i64, i32);

impl Time {
    pub(super) fn new(number: f64, rest: i32) -> Self {
        let rank = number.abs().to_bits() as i64;
        Self(if number < 0.0 { -rank } else { rank }, rest)
    }

    /// How long after `start` this is, where one of the rest counts as `unit`.
    pub(super) fn since(self, start: Self, unit: f64) -> f64 {
        let number = |Self(rank, _)| f64::from_bits(rank.unsigned_abs()).copysign(rank as f64);
        number(self) - number(start) + (f64::from(self.1) - f64::from(start.1)) * unit
    }

    pub(super) fn to_bytes(self) -> [u8; 16] {
        ((i128::from(self.0) << 32) + i128::from(self.1)).to_le_bytes()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// A hash of the group's name.
    pub(super) group: Option<u64>,
    /// A hash of its id, if other samples may have that too.
    pub(super) id: Option<u64>,
    /// The first and the last time that the sample covers.
    pub(super) span: Option<[Time; 2]>,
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
        let step = match [self, other].map(|it| it.group.is_some() || it.span.is_some()) {
            [true, _] => self.step,
            [_, true] => other.step,
            _ => self.step.max(other.step),
        };
        Self {
            group: self.group.or(other.group),
            id: self.id.or(other.id),
            span: self.span.or(other.span),
            step,
        }
    }

    /// The indices of `places`, with each group's together and in the order of time. The groups keep their order.
    pub(super) fn in_series(places: &[Self]) -> Vec<usize> {
        let mut groups = indexmap::IndexMap::<_, Vec<usize>>::new();
        places.iter().zip(0..).for_each(|(place, at)| groups.entry(place.group).or_default().push(at));
        groups.values_mut().for_each(|series| series.sort_by_key(|at| places[*at].span.map(|[_, end]| end)));
        groups.into_values().flatten().collect()
    }
}
