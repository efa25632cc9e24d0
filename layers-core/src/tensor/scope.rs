//! Whether the thread is in a symbolic call.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::context::{Key, Part};

const SYMBOLIC: Part<bool> = Part::new(Key::Symbolic);

/// A number that no other weight or symbolic tensor has.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) struct Scope;

impl Scope {
    /// Whether weights and random numbers should be symbolic.
    pub(crate) fn is_symbolic() -> bool {
        SYMBOLIC.with(|it| *it)
    }

    pub(crate) fn symbolic<T>(run: impl FnOnce() -> T) -> T {
        SYMBOLIC.during(true, run).0
    }

    pub(crate) fn real<T>(run: impl FnOnce() -> T) -> T {
        SYMBOLIC.during(false, run).0
    }
}
