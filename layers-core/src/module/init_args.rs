//! The arguments of a cell's constructor, as `#[cell_init]` records them.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::debug_text;
use super::syntax::SHARED;

/// The arguments that a constructor marked [`#[cell_init]`](crate::cell_init) was called with.
///
/// Give the cell a field of this type, and fill it from the local variable `init_args`. A chained setter that has the
/// attribute adds its own call. The default
/// value records nothing, and the cell is then described by its fields. An argument that is meant for a
/// skipped field is never shown or saved.
#[derive(Clone, Default)]
pub struct InitArgs {
    pub(super) entries: Option<Vec<Arc<Argument>>>,
    /// Of the cell, before the first edit that followed the recorded calls.
    pub(super) layout: Option<Arc<Layout>>,
}

/// A cell's types, settings, shapes and ties, but not its weights' values, dtypes or state.
pub(super) struct Layout {
    /// Of all but the sizes.
    pub(super) hash: u64,
    /// `None` for one that is lazy.
    pub(super) sizes: Vec<Option<usize>>,
}

impl InitArgs {
    pub(super) fn of(entries: Option<Vec<Arc<Argument>>>) -> Self {
        Self { entries, layout: None }
    }
}

impl PartialEq for InitArgs {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl Eq for InitArgs {}

/// Before the name of a constructor other than `new`, in a first entry that has no text.
pub(super) const CONSTRUCTOR: &str = "::";
/// Before the name of a setter, in such an entry before its own arguments.
pub(super) const SETTER: &str = ".";

pub(super) struct Argument {
    pub(super) name: String,
    pub(super) text: Text,
    /// `None` if it comes from a file that holds no secrets.
    pub(super) flow: Option<Flow>,
    pub(super) was_secret: AtomicBool,
}

impl PartialEq for Argument {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.text.current == other.text.current
    }
}

impl Eq for Argument {}

/// Where `#[cell_init]` saw an argument go.
#[derive(Clone, Copy)]
pub struct Flow {
    /// The fields that it fills: one list for the whole, and one for each part that is read, as in `config.width`.
    pub fields: &'static [&'static [&'static str]],
    /// Whether it may have reached any other field too.
    pub escapes: bool,
}

impl Flow {
    /// It may have reached any field.
    pub const UNKNOWN: Self = Self { fields: &[], escapes: true };
}

/// An argument's value.
pub struct Text {
    pub(super) current: String,
    /// Where it is another in [`Edition::First`].
    pub(super) first: Option<String>,
    /// Whether it describes cells, which leave out their own secrets.
    pub(super) is_of_cells: bool,
    /// The ids of those cells' weights.
    weights: Vec<u64>,
}

/// The rules by which a model is described.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edition {
    Current,
    /// With every recorded argument as it was first written, and no generic parameters. Training checkpoints
    /// without `layers.types` hold such a fingerprint. This text has secrets, and is only ever hashed.
    First,
}

impl Text {
    pub(super) fn of_value(current: String) -> Self {
        Self { current, first: None, is_of_cells: false, weights: Vec::new() }
    }

    pub(super) fn of_debug(value: &dyn Debug) -> Self {
        Self::new(debug_text::stable(value), format!("{value:?}"), false)
    }

    /// For a pointer that has only `Debug`. Where that shows fields which serde skips in the `content`, this is serde's text, without the
    /// strings that `Debug` hides.
    pub(super) fn of_shared(pointer: &dyn Debug, content: &dyn Fn() -> String) -> Self {
        let (debug, content) = (debug_text::stable(pointer), LazyCell::new(content));
        let without = |text: &str, is_hidden: &dyn Fn(&&str) -> bool| {
            debug_text::strings(text)
                .filter(is_hidden)
                .fold(text.to_owned(), |text, it| text.replace(it, ".."))
        };
        let mut fields = debug.rsplit(": ").skip(1).filter_map(|it| it.rsplit(' ').next());
        // Serde would wait for a lock that the caller holds.
        let shown = if debug.contains("<locked>") || debug.contains("<borrowed>") {
            without(&debug, &|_| true)
        } else if debug_text::strings(&debug).any(|it| !content.contains(it))
            || fields.any(|it| {
                !it.contains('"')
                    && !["(", " "].iter().any(|before| content.contains(&format!("{before}{it}=")))
            })
        {
            without(&content, &|it| !debug.contains(it.trim_matches('"')))
        } else {
            debug.clone()
        };
        Self::new(shown, format!("{pointer:?}"), false)
    }

    pub(super) fn of_cells(describe: &dyn Fn(Edition) -> String, weights: Vec<u64>) -> Self {
        Self { weights, ..Self::new(describe(Edition::Current), describe(Edition::First), true) }
    }

    fn new(current: String, first: String, is_of_cells: bool) -> Self {
        Self { first: (first != current).then_some(first), current, is_of_cells, weights: Vec::new() }
    }
}

/// Only the names, since it takes the cell to tell which values are secret.
impl Debug for InitArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> =
            self.entries.iter().flatten().filter(|it| !it.is_withheld()).map(|it| it.name.as_str()).collect();
        write!(f, "InitArgs({})", names.join(", "))
    }
}

/// Runs a constructor's body.
pub fn construct<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// What `#[cell_init]` calls. `call` is empty for `new`, and else the entry that names the function.
pub fn record(call: &str, arguments: Vec<(&str, Text, Flow)>) -> InitArgs {
    record_beside(HashSet::new(), call, arguments)
}

/// `seen` has the weights that the cell holds already.
pub(super) fn record_beside(
    mut seen: HashSet<u64>,
    call: &str,
    arguments: Vec<(&str, Text, Flow)>,
) -> InitArgs {
    let call = (!call.is_empty()).then(|| Argument::new(call.into(), Text::of_value(String::new()), None));
    let argument = |(name, mut text, flow): (&str, Text, _)| {
        if text.weights.iter().any(|id| seen.contains(id)) {
            text.first.get_or_insert_with(|| text.current.clone());
            text.current += SHARED;
        }
        seen.extend(std::mem::take(&mut text.weights));
        Argument::new(name.into(), text, Some(flow))
    };
    InitArgs::of(Some(call.into_iter().chain(arguments.into_iter().map(argument)).collect()))
}

impl Argument {
    /// Whether it is one that `skip` names. Those have no name here.
    pub(super) fn is_withheld(&self) -> bool {
        self.name.is_empty()
    }

    pub(super) fn new(name: String, text: Text, flow: Option<Flow>) -> Arc<Self> {
        Arc::new(Self { name, text, flow, was_secret: false.into() })
    }
}

/// Gives an argument of the type `impl Into<T>` that type again, after `#[cell_init]` converted it to record it.
pub fn convertible<T>(value: T) -> impl Into<T> {
    value
}
