//! The line of the user's code that a thread is working for.
//!
//! `#[located]` makes each public function that can fail enter its caller's line. A caller in the library changes
//! nothing, so the user's innermost call wins, through any closures and trait objects. Errors and the tape read it.

use std::cell::Cell;
use std::panic::Location;
use std::path::Path;

/// `None` outside all of the user's calls, as on a data worker's thread.
#[derive(Clone, Copy)]
pub(crate) struct Line(pub(crate) Option<&'static Location<'static>>);

thread_local! {
    // Every operation writes this, so it is beside the context, whose parts are boxed and borrowed.
    static CURRENT: Cell<Line> = const { Cell::new(Line(None)) };
}

/// This crate's source folder, as the compiler spells it.
const LIBRARY: &str = file!().split_at(file!().len() - "line.rs".len()).0;

/// Puts the line before it back when it is dropped.
pub(crate) struct Entered(Line);

impl Line {
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    /// The caller's line if that is the user's, and otherwise the current one.
    #[track_caller]
    pub(crate) fn of_caller() -> Self {
        let caller = Location::caller();
        let file = caller.file();
        // The standard library is the caller of a function that is passed by name, as in `map(Tensor::relu)`.
        let is_passed =
            || file.ends_with("function.rs") && Path::new(file).ends_with("core/src/ops/function.rs");
        if file.starts_with(LIBRARY) || is_passed() { Self::current() } else { Self(Some(caller)) }
    }

    /// Whether the caller is the user's code itself, and not a function that works for it.
    #[track_caller]
    pub(crate) fn is_called_directly() -> bool {
        Self::of_caller().0 != Self::current().0
    }

    #[track_caller]
    pub(crate) fn enter_caller() -> Entered {
        Self::of_caller().enter()
    }

    pub(crate) fn enter(self) -> Entered {
        Entered(CURRENT.replace(self))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}
