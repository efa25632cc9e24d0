//! Noticing a training loop that comes back to an epoch that has ended, as it would to a `DataLoader`, and so trains on nothing.

use std::panic::Location;

use crate::context::STEPS;
use crate::error::{Result, ensure};

/// The last call of `next`, with the number of optimizer steps before it.
#[derive(Clone, Copy, Default)]
pub(super) enum LastRead {
    #[default]
    Other,
    Item(u64),
    /// It ended the epoch, whose last item was trained on.
    End(u64, &'static Location<'static>),
}

impl LastRead {
    /// A loop that goes on with other data takes steps between its calls, and one that accumulates has none after the last item.
    #[track_caller]
    pub(super) fn note(&mut self, has_item: bool) -> Result<()> {
        let (steps, line) = (STEPS.with(|it| *it), Location::caller());
        ensure!(
            !matches!(*self, Self::End(then, there) if then == steps && there == line),
            Data,
            "this loop has trained on the epoch, which has ended, so it would now read nothing; call `reset()` before it, or \
             write `for batch in data.epoch()`"
        );
        *self = match *self {
            _ if has_item => Self::Item(steps),
            Self::Item(then) if then != steps => Self::End(steps, line),
            _ => Self::Other,
        };
        Ok(())
    }
}
