//! Stable sorting for lists whose sorting takes no time to speak of.
//!
//! The standard sort is compiled anew for each type and closure, which adds up to seconds of a user's first build. All of these
//! share one copy.

use std::cmp::Ordering;

use smallvec::SmallVec;

pub(crate) trait Order<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (at, &other) in swaps(self.len(), &|a, b| compare(&self[a], &self[b])).iter().enumerate() {
            self.swap(at, other);
        }
    }
}

/// For each place in turn, the one to swap it with.
#[inline(never)]
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> SmallVec<[usize; 8]> {
    let mut sources: SmallVec<[usize; 8]> = (0..len).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    for at in 0..len {
        // An earlier swap has moved what was at an earlier place.
        while sources[at] < at {
            sources[at] = sources[sources[at]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::Order;

    #[test]
    fn it_gives_the_order_of_the_standard_sort() {
        for len in 0..60_usize {
            let mut ours = Vec::from_iter((0..len).map(|at| ((at * at * 7 + len) % 13, at)));
            let mut expected = ours.clone();
            ours.order_by_key(|it| it.0);
            expected.sort_by_key(|it| it.0);
            assert_eq!(ours, expected);
        }
    }
}
