//! Storing what mentions anonymous sizes once, whichever of them it mentions.
//!
//! Every `_` has a new id, so a loop would store its formulas anew at each turn. Instead the ids of a stored value are
//! shifted to start at 1, and its handle holds the real lowest one. A shift keeps their order, and with it the normal
//! form. Values whose ids lie at other distances from each other are stored apart.

/// The lowest id in a stored value, or zero if it has none. Seven bytes fit beside the tag of a `Dim`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lowest([u8; 7]);

impl Lowest {
    fn new(id: u64) -> Self {
        let [bytes @ .., _] = id.to_le_bytes();
        Self(bytes)
    }

    fn id(self) -> u64 {
        self.0.iter().rev().fold(0, |id, &byte| id << 8 | u64::from(byte))
    }

    /// Shifts the ids in `value` to start at 1.
    pub(super) fn take_from(value: &mut impl Numbered) -> Self {
        let mut lowest = u64::MAX;
        value.each_id(&mut |id| lowest = lowest.min(*id));
        value.each_id(&mut |id| *id -= lowest - 1);
        Self::new(if lowest == u64::MAX { 0 } else { lowest })
    }

    /// Undoes [`take_from`](Self::take_from).
    pub(super) fn restore<T: Numbered>(self, mut value: T) -> T {
        value.each_id(&mut |id| *id += self.id() - 1);
        value
    }

    /// Whether the stored value differs from the real one.
    pub(super) fn is_shift(self) -> bool {
        self.id() > 1
    }
}

pub(super) trait Numbered {
    /// Visits the id of each anonymous size. Of a stored part it visits only the lowest, which the others follow.
    fn each_id(&mut self, visit: &mut dyn FnMut(&mut u64));
}

impl Numbered for Lowest {
    fn each_id(&mut self, visit: &mut dyn FnMut(&mut u64)) {
        if let mut id @ 1.. = self.id() {
            visit(&mut id);
            *self = Self::new(id);
        }
    }
}
