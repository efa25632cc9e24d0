//! Watching the calls inside a model: what hooks, summaries and export are built on.

use std::cell::RefCell;

use super::callee::{Callee, Paths, in_new_caller};
use super::field::Field;
use super::reach;
use crate::error::Result;
use crate::tensor::Tensor;

// Apart from the context, which holds nothing borrowed: a hook may borrow from its caller.
scoped_tls_hkt::scoped_thread_local!(static WATCHERS: for<'a> &'a [&'a Watcher<'a>]);

/// A call of a part of the observed model.
pub(crate) struct Call<'a> {
    pub(crate) path: &'a str,
    /// The number of observed calls that it is inside.
    pub(crate) depth: usize,
    /// Whether `path` is only the likeliest of several cells of no size that share an address.
    pub(crate) is_guess: bool,
}

/// Sees the tensors before and after each call, and may replace them.
pub(crate) trait Observer {
    fn before(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<()>;
    fn after(&self, call: &Call<'_>, outputs: &mut [Tensor]) -> Result<()>;
}

struct Watcher<'a> {
    observer: &'a dyn Observer,
    paths: Paths,
    /// The paths of the calls in progress.
    running: RefCell<Vec<String>>,
}

fn with_watchers<T>(run: impl FnOnce(&[&Watcher<'_>]) -> T) -> T {
    if WATCHERS.is_set() { WATCHERS.with(|watchers| run(watchers)) } else { run(&[]) }
}

pub(super) fn is_observed() -> bool {
    WATCHERS.is_set()
}

/// Runs `run`, and shows `observer` each `call` that this thread makes of `model` or a part of it.
pub(crate) fn observe<T>(model: &dyn Field, observer: &dyn Observer, run: impl FnOnce() -> T) -> T {
    let watcher = Watcher { observer, paths: Paths::of(model), running: RefCell::default() };
    with_watchers(|outer| WATCHERS.set(&[outer, &[&watcher]].concat(), || in_new_caller(run)))
}

/// One call in progress, with its path, its depth and whether the path is a guess, in the model of each watcher that knows it.
pub(super) struct Watch<'a>(Vec<(&'a Watcher<'a>, String, usize, bool)>);

impl<'a> Watch<'a> {
    /// Runs `run` as the call of `callee`, with `None` if nobody is watching.
    pub(super) fn during(
        callee: Callee,
        run: &mut dyn FnMut(Option<&Watch<'_>>) -> Result<()>,
    ) -> Result<()> {
        with_watchers(|watchers| {
            let watch = Watch::begin(watchers, callee);
            run((!watch.0.is_empty()).then_some(&watch))
        })
    }

    fn begin(watchers: &[&'a Watcher<'a>], callee: Callee) -> Self {
        let locate = |&watcher: &&'a Watcher<'a>| {
            let mut running = watcher.running.borrow_mut();
            let (path, is_guess) = watcher.paths.find(callee, running.last().map_or("", String::as_str))?;
            let path = path.to_owned();
            // An enum and the cell in its variant have one path, and count as one call.
            (running.last() != Some(&path)).then(|| {
                running.push(path.clone());
                (watcher, path, running.len() - 1, is_guess)
            })
        };
        Self(watchers.iter().filter_map(locate).collect())
    }

    /// The innermost observer goes last, so that a capture sees what the hooks around it did.
    pub(super) fn before(&self, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.tell(|observer, call| observer.before(call, &mut inputs))?;
        Ok(inputs)
    }

    pub(super) fn after(&self, mut outputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.tell(|observer, call| observer.after(call, &mut outputs))?;
        Ok(outputs)
    }

    fn tell(&self, mut tell: impl FnMut(&dyn Observer, &Call<'_>) -> Result<()>) -> Result<()> {
        reach::apart(|| {
            self.0.iter().try_for_each(|&(watcher, ref path, depth, is_guess)| {
                tell(watcher.observer, &Call { path, depth, is_guess })
            })
        })
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        for (watcher, ..) in &self.0 {
            watcher.running.borrow_mut().pop();
        }
    }
}
