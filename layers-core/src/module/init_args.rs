//! `cell_init_args`: a cell's constructor arguments, as text.

use std::sync::Arc;

use super::copy::Copier;
use super::field::{CellView, Field, Kind, Part, View};
use super::rebuild::Builder;
use super::structure::{Node, NodeId};
use super::{text, walk};
use crate::error::Result;

/// The arguments that a constructor marked [`#[cell_init]`](crate::cell_init) was called with.
///
/// Give the cell a field of this type, and fill it from the local variable `init_args`. The default
/// value records nothing, and the cell is then described by its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InitArgs(pub(super) Option<Arc<[(String, String)]>>);

/// What `#[cell_init]` calls, with each argument's name and text.
pub fn record<const N: usize>(arguments: [(&str, String); N]) -> InitArgs {
    InitArgs(Some(arguments.into_iter().map(|(name, text)| (name.to_owned(), text)).collect()))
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
            Node::InitArgs(arguments) => Ok(Self(arguments.map(Arc::from))),
            other => Err(builder.mismatch("recorded arguments", &other)),
        }
    }
}

/// A value as `cell_init_args` writes it.
pub(crate) fn describe(field: &dyn Field) -> String {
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
        View::Boxed(inner, _) | View::Inner(inner) => describe(inner),
        View::List(items) => format!("[{}]", joined(items)),
        View::Tuple(items) => format!("({})", joined(items)),
        View::Map(entries) => {
            let entries: Vec<_> =
                entries.into_iter().map(|(key, item)| format!("{key:?}: {}", describe(item))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        View::Cell(cell) => format!("{}({})", cell.info.title(), arguments(&cell, true).join(", ")),
    }
}

/// As [`describe`], without the arguments that are cells: short enough for a table or a message.
pub(crate) fn describe_briefly(field: &dyn Field) -> String {
    match walk::unwrapped(field).field_view() {
        View::Cell(cell) => format!("{}({})", cell.info.title(), arguments(&cell, false).join(", ")),
        View::List(_) => "List()".into(),
        View::Tuple(_) => "Tuple()".into(),
        View::Map(_) => "Map()".into(),
        _ => describe(field),
    }
}

/// Each `name=value`: the recorded arguments, or else the fields in `attrs`, or else all but state.
pub(super) fn arguments(cell: &CellView<'_>, with_cells: bool) -> Vec<String> {
    for part in &cell.parts {
        if let Part::Field(field, Kind::State) = part
            && let View::InitArgs(InitArgs(Some(recorded))) = field.field_view()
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
            Part::Skipped { .. } => continue,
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
