//! Values and containers as text, around the cells in them.

use super::field::{CellView, Field, View};
use super::text;
use super::unknowns::marked;

pub(super) fn outline(field: &dyn Field, of_cell: &dyn Fn(&CellView<'_>) -> String) -> String {
    let describe = |field: &dyn Field| outline(field, of_cell);
    let joined = |items: Vec<&dyn Field>| items.into_iter().map(describe).collect::<Vec<_>>().join(", ");
    match field.field_view() {
        View::Value(value) => value.text(),
        View::Size(size) => marked(size),
        View::Param(param) => format!("{param:?}"),
        View::Buffer(buffer) => format!("{buffer:?}"),
        View::Mode(_) => "Mode".into(),
        View::Stream(_) => "RandomStream".into(),
        View::InitArgs(_) => "InitArgs".into(),
        View::None => "None".into(),
        View::Some(inner) => text::some(describe(inner)),
        View::Inner(inner) if field.field_is_recomputed() => format!("Recompute(block={})", describe(inner)),
        View::Boxed(inner, ..) | View::Inner(inner) => describe(inner),
        View::List(items) => format!("[{}]", joined(items)),
        View::Tuple(items) => format!("({})", joined(items)),
        View::Map(entries) => {
            let entries: Vec<_> =
                entries.into_iter().map(|(key, item)| format!("{key:?}: {}", describe(item))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        View::Cell(cell) => of_cell(&cell),
    }
}
