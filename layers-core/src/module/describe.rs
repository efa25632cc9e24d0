//! `cell_init_args`: a cell's constructor call, as text.

use super::field::{CellView, Field, Kind, Part, View};
use super::init_args::Edition;
use super::outline::outline;
use super::secrets::shown;
use super::walk;

/// A value as `cell_init_args` writes it.
pub(crate) fn describe(field: &dyn Field) -> String {
    describe_in(Edition::Current, field)
}

pub(super) fn describe_in(edition: Edition, field: &dyn Field) -> String {
    outline(field, &|cell| format!("{}({})", cell.info.title(), arguments(edition, cell, true).join(", ")))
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
            && let Some(recorded) = shown(recorded, edition, Some(cell.module.as_field()))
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
