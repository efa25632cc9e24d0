//! Telling which part of a model is being called.
//!
//! A cell does not know its own path. It is found by the cell's address and type among the parts of the
//! cell that called it, and only when an error or an observer needs it.

use std::any::{Any, TypeId};
use std::collections::HashMap;

use super::field::{Field, View};
use super::path::below;
use super::walk::walk;
use crate::context::{Key, Part};
use crate::error::Result;

/// The calls that the innermost running cell has made so far.
const CALLER: Part<Caller> = Part::new(Key::Caller);

#[derive(Default)]
struct Caller {
    identity: Option<Identity>,
    /// Cells of no size can share an address, and are told apart by the order of their calls.
    unit_calls: HashMap<Identity, usize>,
    /// Whether it calls its parts once each, in their order.
    is_chain: bool,
    last_failed: Option<Callee>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity(usize, TypeId);

impl Identity {
    fn of(field: &dyn Field) -> Self {
        Self(std::ptr::from_ref(field).addr(), (field as &dyn Any).type_id())
    }
}

/// One call of one cell.
#[derive(Clone, Copy)]
pub(super) struct Callee {
    identity: Identity,
    earlier_calls: usize,
    is_of_chain: bool,
}

/// The paths of everything in a model.
pub(super) struct Paths(HashMap<Identity, Vec<String>>);

impl Paths {
    pub(super) fn of(root: &dyn Field) -> Self {
        let mut paths: HashMap<_, Vec<_>> = HashMap::new();
        let mut is_boxed = false;
        walk(root, &mut |path, field, view| {
            // A boxed cell of no size is called as its box, which the walk visits just before it.
            if !is_boxed || size_of_val(field) > 0 {
                paths.entry(Identity::of(field)).or_default().push(path.to_owned());
            }
            is_boxed = matches!(view, View::Boxed(..) | View::Inner(_));
        });
        Self(paths)
    }

    /// The path of `callee`, called by the cell at `caller`, and whether only the order of the calls suggests
    /// it. A cell that is no part of the model has none.
    pub(super) fn find(&self, callee: Callee, caller: &str) -> Option<(&str, bool)> {
        let paths = self.0.get(&callee.identity)?;
        if let [only] = &paths[..] {
            return Some((only, false));
        }
        let depth = |path: &str| below(path, caller).map(|rest| rest.matches('.').count());
        let nearest = paths.iter().filter_map(|path| depth(path)).min()?;
        let candidates: Vec<&String> = paths.iter().filter(|path| depth(path) == Some(nearest)).collect();
        let is_guess = !callee.is_of_chain && candidates.iter().any(|path| *path != candidates[0]);
        Some((candidates[callee.earlier_calls % candidates.len()], is_guess))
    }
}

/// Runs `run` as if inside a cell that has called nothing yet.
pub(super) fn in_new_caller<T>(run: impl FnOnce() -> T) -> T {
    CALLER.during(Caller::default(), run).0
}

/// Whether the innermost `forward` that is running is that of `cell`.
pub(super) fn is_running(cell: &dyn Field) -> bool {
    CALLER.with(|caller| caller.identity) == Some(Identity::of(cell))
}

/// Says that the running cell calls its parts in their order, which tells those of type `L` apart if it has no size.
pub(super) fn declare_chain<L>() {
    if size_of::<L>() == 0 {
        CALLER.with(|caller| caller.is_chain = true);
    }
}

impl Callee {
    /// The call of `cell` that the running cell is about to make.
    pub(super) fn next(cell: &dyn Field) -> Self {
        let mut callee = Self { identity: Identity::of(cell), earlier_calls: 0, is_of_chain: false };
        if size_of_val(cell) == 0 {
            (callee.earlier_calls, callee.is_of_chain) = CALLER.with(|caller| {
                (
                    *caller.unit_calls.entry(callee.identity).and_modify(|it| *it += 1).or_default(),
                    caller.is_chain,
                )
            });
        }
        callee
    }

    /// Runs `run` as this call, and also gives the last of its own calls that failed.
    pub(super) fn during(self, run: impl FnOnce() -> Result<()>) -> (Result<()>, Option<Self>) {
        let (result, inner) =
            CALLER.during(Caller { identity: Some(self.identity), ..Caller::default() }, run);
        if result.is_err() {
            CALLER.with(|caller| caller.last_failed = Some(self));
        }
        (result, inner.last_failed)
    }
}
