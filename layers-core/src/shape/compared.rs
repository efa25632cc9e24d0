//! What `==` assumes when it answers for unknown sizes.
//!
//! The answer is "different" unless the formulas are the same, and the code that asked may branch on it. This
//! crate's own shortcuts, which are right either way, ask [`Dim::is`] instead.

use super::{Condition, Dim};
use crate::context::{Key, Part};

/// Present while a symbolic call is recorded, whose graph takes what gathers here.
pub(crate) const COMPARED: Part<Option<Vec<Condition>>> = Part::new(Key::Compared);

/// Whether the user has asked for the number of an unknown size, and may have gone on without it.
pub(crate) const WAS_UNANSWERED: Part<bool> = Part::new(Key::Unanswered);

/// Whether each size is its partner. If only data could tell, notes that some were taken to differ.
pub(super) fn are_equal(left: &[Dim], right: &[Dim]) -> bool {
    if left.len() != right.len() {
        return false;
    }
    let unlike = || left.iter().zip(right).filter(|(a, b)| !a.is(**b));
    if unlike().next().is_none() {
        return true;
    }
    if COMPARED.with(|noted| noted.is_some()) {
        let pairs: Vec<_> = unlike().map(|(a, b)| Condition::unequal(*a, *b)).collect();
        if pairs.iter().all(|pair| pair.decide().is_none()) {
            COMPARED.with(|noted| noted.iter_mut().for_each(|it| it.extend(Condition::any(&pairs))));
        }
    }
    false
}
