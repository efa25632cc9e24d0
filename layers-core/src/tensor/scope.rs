//! What the current thread is in the middle of: a symbolic call, or a gradient recording.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::LocalKey;

use parking_lot::Mutex;

use crate::engine::Raw;
use crate::error::{Error, Result, ensure};

thread_local! {
    static SYMBOLIC: Cell<bool> = const { Cell::new(false) };
    static TAPE: RefCell<Option<Rc<Tape>>> = const { RefCell::new(None) };
}

/// A number that no other weight or symbolic tensor has.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One gradient recording: the weights that it follows, by id, and the leaf of each that has been read.
pub(crate) struct Tape {
    /// The tensors of this recording point to it weakly, and so know when it is over.
    token: Arc<()>,
    /// The recording that this one began inside.
    outer: Option<Rc<Tape>>,
    leaves: RefCell<HashMap<u64, Option<Raw>>>,
    /// The engine's backward pass cannot fail, so a user's leaves its error here.
    backward_failure: Arc<Mutex<Option<Error>>>,
}

impl Tape {
    pub(crate) fn new(weights: impl IntoIterator<Item = u64>) -> Rc<Self> {
        Rc::new(Self {
            token: Arc::default(),
            // A pool's thread takes up unrelated work while it waits, which only seems to be nested.
            outer: TAPE.with_borrow(Clone::clone).filter(|_| rayon_core::current_thread_index().is_none()),
            backward_failure: Arc::default(),
            leaves: RefCell::new(weights.into_iter().map(|id| (id, None)).collect()),
        })
    }

    pub(crate) fn check_backward(&self) -> Result<()> {
        self.backward_failure.lock().take().map_or(Ok(()), Err)
    }

    fn is_inside_one_of(&self, weight: u64) -> bool {
        self.outer.as_ref().is_some_and(|outer| {
            outer.leaves.borrow().contains_key(&weight) || outer.is_inside_one_of(weight)
        })
    }

    pub(crate) fn take_leaf(&self, weight: u64) -> Option<Raw> {
        self.leaves.borrow_mut().remove(&weight).flatten()
    }
}

/// The thread's state. Each change lasts for one closure, even if that panics.
pub(crate) struct Scope;

impl Scope {
    /// Whether weights and random numbers should be symbolic.
    pub(crate) fn is_symbolic() -> bool {
        SYMBOLIC.get()
    }

    pub(crate) fn symbolic<T>(run: impl FnOnce() -> T) -> T {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                SYMBOLIC.set(self.0);
            }
        }
        let _restore = Restore(SYMBOLIC.replace(true));
        run()
    }

    pub(crate) fn recording<T>(tape: Option<Rc<Tape>>, run: impl FnOnce() -> T) -> T {
        Self::replacing(&TAPE, tape, run).0
    }

    /// Runs `run` with `value` in `slot`, and gives back what the slot then holds.
    pub(crate) fn replacing<V: Default, T>(
        slot: &'static LocalKey<RefCell<V>>,
        value: V,
        run: impl FnOnce() -> T,
    ) -> (T, V) {
        struct Restore<V: Default + 'static>(&'static LocalKey<RefCell<V>>, V);
        impl<V: Default> Drop for Restore<V> {
            fn drop(&mut self) {
                self.0.replace(std::mem::take(&mut self.1));
            }
        }
        let _restore = Restore(slot, slot.replace(value));
        (run(), slot.take())
    }

    pub(super) fn backward_failure() -> Option<Arc<Mutex<Option<Error>>>> {
        TAPE.with_borrow(|tape| tape.as_ref().map(|tape| Arc::clone(&tape.backward_failure)))
    }

    /// What marks a tensor as part of the current recording.
    pub(super) fn tape_token() -> Option<Weak<()>> {
        TAPE.with_borrow(|tape| tape.as_ref().map(|tape| Arc::downgrade(&tape.token)))
    }

    pub(super) fn is_current(token: &Weak<()>) -> bool {
        TAPE.with_borrow(|tape| tape.as_ref().is_some_and(|tape| Arc::as_ptr(&tape.token) == token.as_ptr()))
    }

    /// Whether the current recording is to find the weight's gradient.
    pub(crate) fn follows(weight: u64) -> bool {
        TAPE.with_borrow(|tape| tape.as_ref().is_some_and(|tape| tape.leaves.borrow().contains_key(&weight)))
    }

    /// Whether the current recording has read the weight, and so holds on to its values.
    pub(crate) fn has_read(weight: u64) -> bool {
        TAPE.with_borrow(|tape| {
            tape.as_ref().is_some_and(|tape| matches!(tape.leaves.borrow().get(&weight), Some(Some(_))))
        })
    }

    /// A weight's `values`, as the leaf of the current recording if that follows the weight.
    pub(crate) fn follow(weight: u64, values: Raw) -> Result<Raw> {
        TAPE.with_borrow(|tape| {
            let Some(tape) = tape else { return Ok(values) };
            ensure!(!tape.is_inside_one_of(weight), Gradient,
                "a `value_and_grad` inside another uses the outer one's parameters, but there are no second derivatives; \
                 if its result is meant as a constant, compute it before the outer one begins");
            Ok(match tape.leaves.borrow_mut().get_mut(&weight) {
                Some(leaf) => leaf.get_or_insert_with(|| values.track()).clone(),
                None => values,
            })
        })
    }
}
