//! Running the user's code before and after cells.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;

use indexmap::{IndexMap, IndexSet};

use crate::error::{Result, bail, ensure};
use crate::module::field::{Field, View};
use crate::module::walk::walk;
use crate::module::{Call, Module, Observer, Pattern, observe};
use crate::tensor::Tensor;

/// Functions to run before and after the cells whose paths match a pattern.
///
/// In a pattern `*` is any text within one part of the path, and `**` is any number of parts. A hook gets
/// the path and the tensors of the input or output, and may replace them. Hooks apply only inside
/// [`run`](Self::run), so none is left on a model by mistake.
///
/// ```
/// # use layers_core::prelude::*;
/// let net = sequential![a: Relu, b: Tanh];
/// let mut seen = Vec::new();
/// let y = Hooks::new()
///     .before("*", |path, _| Ok(seen.push(path.to_owned())))
///     .after("b", |_, outputs| Ok(outputs[0] = outputs[0].zeros_like()?))
///     .run(&net, || net.call(&Tensor::ones([2])?))?;
/// assert_eq!((seen, y.to_vec::<f32>()?), (vec!["a".into(), "b".into()], vec![0.0; 2]));
/// # Ok::<(), Error>(())
/// ```
///
/// # Limits
///
/// Hooks apply on the thread of `run`. One that fires for none of its cells is an error: each was skipped, or was run by `forward` in
/// place of `call` or `apply`.
///
/// A call finds a cell's path by its address. Your own cells of no size, such as `struct Swish;`, can share one, so a
/// hook on one of two such fields is an error until each is in a `Box`. A copy made inside `forward`, such as a `slice`,
/// has no path: loop over `iter()` instead.
#[derive(Default)]
pub struct Hooks<'a>(Vec<Hook<'a>>);

type Function<'a> = dyn FnMut(&str, &mut [Tensor]) -> Result<()> + 'a;

struct Hook<'a> {
    pattern: Pattern,
    is_after: bool,
    function: RefCell<Box<Function<'a>>>,
    has_fired: Cell<bool>,
}

#[located]
impl<'a> Hooks<'a> {
    /// No hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a hook on the inputs of the cells that match.
    #[must_use]
    #[doc(alias = "register_forward_pre_hook")]
    pub fn before(self, pattern: &str, hook: impl FnMut(&str, &mut [Tensor]) -> Result<()> + 'a) -> Self {
        self.with(pattern, false, Box::new(hook))
    }

    /// Adds a hook on the outputs of the cells that match.
    #[must_use]
    #[doc(alias = "register_forward_hook")]
    pub fn after(self, pattern: &str, hook: impl FnMut(&str, &mut [Tensor]) -> Result<()> + 'a) -> Self {
        self.with(pattern, true, Box::new(hook))
    }

    /// Runs `run` with the hooks on `model`, for the calls that this thread makes.
    ///
    /// It is an error if a pattern matches no cell, or if a hook has not fired by the end.
    pub fn run<T>(&mut self, model: &(impl Module + ?Sized), run: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run_on(model.as_field(), run)
    }

    fn with(mut self, pattern: &str, is_after: bool, function: Box<Function<'a>>) -> Self {
        self.0.push(Hook {
            pattern: Pattern::new(pattern),
            is_after,
            function: function.into(),
            has_fired: false.into(),
        });
        self
    }

    fn run_on<T>(&self, model: &dyn Field, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let paths = cell_paths(model);
        let first_match = |hook: &Hook<'_>| {
            let found = paths.iter().find(|path| hook.pattern.matches(path));
            found.ok_or_else(|| hook.pattern.unmatched("cell", paths.iter().map(String::as_str)))
        };
        for hook in &self.0 {
            first_match(hook)?;
            hook.has_fired.set(false);
        }
        let result = observe(model, self, run)?;
        if let Some(idle) = self.0.iter().find(|hook| !hook.has_fired.get()) {
            bail!(
                Value,
                "the hook on `{}` never fired, because `{}` was not called: its parent skips it, runs it on another \
                 thread, or uses its `forward`, its weights, its parts or a copy such as a `slice` in place of `call` or `apply`",
                idle.pattern.as_str(),
                first_match(idle)?
            );
        }
        Ok(result)
    }

    fn fire(&self, is_after: bool, call: &Call<'_>, tensors: &mut [Tensor]) -> Result<()> {
        let path = call.path;
        for hook in self.0.iter().filter(|hook| hook.is_after == is_after && hook.pattern.matches(path)) {
            ensure!(
                !call.is_guess,
                Value,
                "a hook cannot tell `{path}` from the other fields of its type, since cells of no size share an \
                 address; put each in a `Box`"
            );
            // A hook that calls the model does not fire inside itself.
            if let Ok(mut function) = hook.function.try_borrow_mut() {
                hook.has_fired.set(true);
                function(path, tensors).map_err(|error| error.context("in a hook"))?;
            }
        }
        Ok(())
    }
}

impl Observer for Hooks<'_> {
    fn before(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<()> {
        self.fire(false, call, inputs)
    }

    fn after(&self, call: &Call<'_>, outputs: &mut [Tensor]) -> Result<()> {
        self.fire(true, call, outputs)
    }
}

impl fmt::Debug for Hooks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|hook| hook.pattern.as_str())).finish()
    }
}

/// The paths of the cells, and of the lists that may be called as chains.
fn cell_paths(model: &dyn Field) -> IndexSet<String> {
    let mut paths = IndexSet::new();
    walk(model, &mut |path, _, view| {
        if matches!(view, View::Cell(_) | View::List(_)) {
            paths.insert(path.to_owned());
        }
    });
    paths
}

pub(super) fn capture<T>(
    model: &dyn Field,
    patterns: Vec<String>,
    run: impl FnOnce() -> Result<T>,
) -> Result<(T, IndexMap<String, Tensor>)> {
    let captured = RefCell::new(IndexMap::new());
    let mut hooks = Hooks::new();
    for pattern in &patterns {
        // Each pattern counts for itself, so two that match one cell write the same keys.
        let (captured, mut counts) = (&captured, HashMap::<String, usize>::new());
        hooks = hooks.after(pattern, move |path, outputs| {
            let count = counts.entry(path.to_owned()).or_default();
            for output in outputs {
                let key = if *count == 0 { path.to_owned() } else { format!("{path}#{count}") };
                captured.borrow_mut().insert(key, output.clone());
                *count += 1;
            }
            Ok(())
        });
    }
    Ok((hooks.run_on(model, run)?, captured.take()))
}
