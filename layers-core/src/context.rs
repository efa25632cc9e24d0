//! What a thread is in the middle of. All such state is in this one context.
//!
//! Each part's type is known only to the folder that owns it, so this file imports nothing.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(crate) enum Key {
    /// Whether weights and random numbers are symbolic.
    Symbolic,
    /// The record of a symbolic call.
    Graph,
    /// What comparisons of unknown sizes have assumed during it.
    Compared,
    /// Whether it has gone on without the number of an unknown size.
    Unanswered,
    /// The gradient recordings that are open.
    Recordings,
    /// What the calls that `Recompute` will repeat have read and drawn.
    Replays,
    /// The type in which products are computed.
    Autocast,
    /// What a `GradScaler` has multiplied the loss by.
    LossScale,
    /// What a loss closure has read out of its batch.
    Counts,
    /// The thread's random numbers.
    Stream,
    /// The calls that the innermost running cell has made.
    Caller,
    /// What the called model holds.
    Reach,
    /// The lazy sizes that a build has settled.
    Building,
    /// What the models that are being called are to predict.
    Predicting,
    /// How positions that are counted from 0 would be wrong in a call that generates tokens.
    Miscount,
    /// Whether a layer is being made from its own text, to compare the two.
    Remaking,
    /// How often the thread has waited for a GPU.
    DeviceReads,
    /// What the item of a user's source has read of other datasets.
    Reads,
    /// The datasets that a user's dataset has opened.
    Opened,
    /// Whether a data worker's results are still wanted.
    Stop,
}

thread_local! {
    static CONTEXT: [RefCell<Option<Box<dyn Any>>>; Key::Stop as usize + 1] = Default::default();
}

/// One part of the context, which starts as its type's default. Each key has one.
pub(crate) struct Part<T>(Key, PhantomData<fn() -> T>);

impl<T: Default + 'static> Part<T> {
    pub(crate) const fn new(key: Key) -> Self {
        Self(key, PhantomData)
    }

    /// `visit` must not come back to this part.
    pub(crate) fn with<R>(&self, visit: impl FnOnce(&mut T) -> R) -> R {
        CONTEXT.with(|parts| {
            let mut part = parts[self.0 as usize].borrow_mut();
            let value = part.get_or_insert_with(|| Box::new(T::default()));
            visit(value.downcast_mut().expect("each key has one type"))
        })
    }

    pub(crate) fn replace(&self, value: T) -> T {
        self.with(|old| std::mem::replace(old, value))
    }

    /// Runs `run` with `value` here, and gives back what is here by then. The old value returns, even after a panic.
    pub(crate) fn during<R>(&self, value: T, run: impl FnOnce() -> R) -> (R, T) {
        struct Restore<'a, T: Default + 'static>(&'a Part<T>, Option<T>);
        impl<T: Default> Restore<'_, T> {
            fn now(&mut self) -> Option<T> {
                self.1.take().map(|old| self.0.replace(old))
            }
        }
        impl<T: Default> Drop for Restore<'_, T> {
            fn drop(&mut self) {
                self.now();
            }
        }
        let mut restore = Restore(self, Some(self.replace(value)));
        (run(), restore.now().unwrap_or_default())
    }
}
