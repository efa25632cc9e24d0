//! Printing a model as PyTorch does.

use super::describe::{Heading, describe_as_constructed, heading};
use super::field::{Field, View};
use super::walk::{children, unwrapped};

pub(super) fn tree(field: &dyn Field) -> String {
    let field = in_variant(field);
    let below = branches(field);
    if below.is_empty() {
        return describe_as_constructed(field);
    }
    let Heading { name, arguments, setters } = heading(field).unwrap_or_default();
    let mut text = format!("{name}(\n");
    if !arguments.is_empty() {
        text += &format!("  {arguments}\n");
    }
    for (key, child) in below {
        text += &format!("  ({key}): {}\n", tree(child).replace('\n', "\n  "));
    }
    text + ")" + &setters
}

/// The cell that an enum's variant stands for, or else `field` itself.
pub(crate) fn in_variant(field: &dyn Field) -> &dyn Field {
    if let View::Cell(cell) = unwrapped(field).field_view()
        && cell.info.variant.is_some()
        && let [(key, inner)] = &children(View::Cell(cell))[..]
        && key.is_empty()
        && matches!(unwrapped(*inner).field_view(), View::Cell(_))
    {
        return in_variant(*inner);
    }
    field
}

/// The cells and the containers of cells directly inside `field`, with their keys.
pub(crate) fn branches(field: &dyn Field) -> Vec<(String, &dyn Field)> {
    let mut found = Vec::new();
    for (key, child) in children(unwrapped(field).field_view()) {
        if key.is_empty() {
            found.extend(branches(child));
        } else if matches!(unwrapped(child).field_view(), View::Cell(_)) || !branches(child).is_empty() {
            found.push((key.into_owned(), child));
        }
    }
    found
}
