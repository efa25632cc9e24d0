//! `cell_init_args`: a cell's constructor arguments, as text.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::copy::Copier;
use super::field::{CellView, Field, Kind, Part, View};
use super::rebuild::Builder;
use super::secrets::{Flow, is_secret_in};
use super::structure::{Node, NodeId};
use super::{debug_text, text, walk};
use crate::error::Result;

/// The arguments that a constructor marked [`#[cell_init]`](crate::cell_init) was called with.
///
/// Give the cell a field of this type, and fill it from the local variable `init_args`. The default
/// value records nothing, and the cell is then described by its fields. An argument that is meant for a
/// skipped field is never shown or saved.
#[derive(Clone, Default)]
pub struct InitArgs(pub(super) Option<Arc<[Argument]>>);

pub(super) struct Argument {
    pub(super) name: String,
    pub(super) text: Text,
    /// `None` if it comes from a file that holds no secrets.
    pub(super) flow: Option<Flow>,
    pub(super) was_secret: AtomicBool,
}

/// An argument's value.
pub struct Text {
    pub(super) current: String,
    /// Where it is another in [`Edition::First`].
    first: Option<String>,
    /// Whether it describes cells, which leave out their own secrets.
    pub(super) is_of_cells: bool,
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
        Self { current, first: None, is_of_cells: false }
    }

    pub(super) fn of_debug(value: &dyn Debug) -> Self {
        Self::new(debug_text::stable(value), format!("{value:?}"), false)
    }

    pub(super) fn of_cells(describe: &dyn Fn(Edition) -> String) -> Self {
        Self::new(describe(Edition::Current), describe(Edition::First), true)
    }

    fn new(current: String, first: String, is_of_cells: bool) -> Self {
        Self { first: (first != current).then_some(first), current, is_of_cells }
    }
}

impl InitArgs {
    /// The name and the text of each argument that describes `owner`, the nearest cell around this.
    pub(super) fn shown(&self, edition: Edition, owner: Option<&dyn Field>) -> Option<Vec<(&str, &str)>> {
        let mut arguments: Vec<&Argument> = self.0.as_deref()?.iter().collect();
        if let (Edition::Current, Some(View::Cell(cell))) = (edition, owner.map(Field::field_view)) {
            if cell.info.attrs.is_some() {
                return None;
            }
            let is_secret = is_secret_in(&cell);
            arguments.retain(|argument| !is_secret(argument));
        }
        let shown = arguments.into_iter().map(|Argument { name, text, .. }| {
            let text = text.first.as_ref().filter(|_| edition == Edition::First).unwrap_or(&text.current);
            (name.as_str(), text.as_str())
        });
        Some(shown.collect())
    }
}

impl PartialEq for InitArgs {
    fn eq(&self, other: &Self) -> bool {
        self.shown(Edition::Current, None) == other.shown(Edition::Current, None)
    }
}

impl Eq for InitArgs {}

/// Only the names, since it takes the cell to tell which values are secret.
impl Debug for InitArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().flat_map(|it| it.iter()).map(|it| it.name.as_str()).collect();
        write!(f, "InitArgs({})", names.join(", "))
    }
}

/// Runs a constructor's body.
pub fn construct<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// What `#[cell_init]` calls.
pub fn record<const N: usize>(arguments: [(&str, Text, Flow); N]) -> InitArgs {
    let argument = |(name, text, flow): (&str, _, _)| Argument {
        name: name.into(),
        text,
        flow: Some(flow),
        was_secret: false.into(),
    };
    InitArgs(Some(arguments.into_iter().map(argument).collect()))
}

/// Gives an argument of the type `impl Into<T>` that type again, after `#[cell_init]` converted it to record it.
pub fn convertible<T>(value: T) -> impl Into<T> {
    value
}

#[diagnostic::do_not_recommend]
impl Field for InitArgs {
    fn field_view(&self) -> View<'_> {
        View::InitArgs(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, _: &mut Copier) -> Self {
        self.clone()
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::InitArgs(arguments) => {
                let flow = builder.may_hold_secrets().then_some(Flow::UNKNOWN);
                let argument = |(name, text)| Argument {
                    name,
                    text: Text::of_value(text),
                    flow,
                    was_secret: false.into(),
                };
                Ok(Self(arguments.map(|all| all.into_iter().map(argument).collect())))
            }
            other => Err(builder.mismatch("recorded arguments", &other)),
        }
    }
}

/// A value as `cell_init_args` writes it.
pub(crate) fn describe(field: &dyn Field) -> String {
    describe_in(Edition::Current, field)
}

pub(super) fn describe_in(edition: Edition, field: &dyn Field) -> String {
    let describe = |field: &dyn Field| describe_in(edition, field);
    let joined = |items: Vec<&dyn Field>| items.into_iter().map(describe).collect::<Vec<_>>().join(", ");
    match field.field_view() {
        View::Value(value) => value.text(),
        View::Param(param) => format!("{param:?}"),
        View::Buffer(buffer) => format!("{buffer:?}"),
        View::Mode(_) => "Mode".into(),
        View::Stream(_) => "RandomStream".into(),
        View::InitArgs(_) => "InitArgs".into(),
        View::None => "None".into(),
        View::Some(inner) => text::some(describe(inner)),
        View::Inner(inner) if field.field_is_recomputed() => format!("Recompute(block={})", describe(inner)),
        View::Boxed(inner, _) | View::Inner(inner) => describe(inner),
        View::List(items) => format!("[{}]", joined(items)),
        View::Tuple(items) => format!("({})", joined(items)),
        View::Map(entries) => {
            let entries: Vec<_> =
                entries.into_iter().map(|(key, item)| format!("{key:?}: {}", describe(item))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        View::Cell(cell) => format!("{}({})", cell.info.title(), arguments(edition, &cell, true).join(", ")),
    }
}

/// As [`describe`], without the arguments that are cells: short enough for a table or a message.
pub(crate) fn describe_briefly(field: &dyn Field) -> String {
    match walk::unwrapped(field).field_view() {
        View::Cell(cell) => {
            format!("{}({})", cell.info.title(), arguments(Edition::Current, &cell, false).join(", "))
        }
        View::List(_) => "List()".into(),
        View::Tuple(_) => "Tuple()".into(),
        View::Map(_) => "Map()".into(),
        _ => describe(field),
    }
}

/// Each `name=value`: the fields in `attrs`, or else the recorded arguments, or else all fields but state.
fn arguments(edition: Edition, cell: &CellView<'_>, with_cells: bool) -> Vec<String> {
    let describe = |field: &dyn Field| describe_in(edition, field);
    for part in &cell.parts {
        if let Part::Field(field, Kind::State) = part
            && let View::InitArgs(recorded) = field.field_view()
            && let Some(recorded) = recorded.shown(edition, Some(cell.module.as_field()))
        {
            return recorded.iter().map(|(name, text)| format!("{name}={text}")).collect();
        }
    }
    let is_argument = |&index: &usize| !matches!(cell.parts[index], Part::Field(_, Kind::State));
    let chosen =
        cell.info.attrs.map_or_else(|| (0..cell.parts.len()).filter(is_argument).collect(), <[_]>::to_vec);

    let mut arguments = Vec::new();
    for (info, part) in chosen.into_iter().map(|index| (&cell.info.fields[index], cell.parts[index])) {
        let text = match part {
            Part::Skipped => continue,
            Part::Field(_, Kind::Cell) if !with_cells => continue,
            Part::Arg(value) => value.text(),
            Part::Field(field, kind) => match field.field_view() {
                // An optional weight stands for the option that made it: `bias=true`.
                View::Some(_) if kind == Kind::State => "true".into(),
                View::None if kind == Kind::State => "false".into(),
                View::Map(entries) if info.flatten => {
                    arguments
                        .extend(entries.into_iter().map(|(key, item)| format!("{key}={}", describe(item))));
                    continue;
                }
                _ => describe(field),
            },
        };
        arguments.push(if info.ident.is_empty() { text } else { format!("{}={text}", info.ident) });
    }
    arguments
}
