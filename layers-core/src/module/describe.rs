//! `cell_init_args`: a cell's constructor call, as text.

use std::cell::RefCell;
use std::collections::HashSet;

use super::field::{CellView, Field, Part, Shown, View};
use super::info::Kind;
use super::init_args::{CONSTRUCTOR, Edition, InitArgs, Layout, SETTER};
use super::outline::outline;
use super::parameters::parameter_list;
use super::secrets::shown;
use super::syntax::{EDITED, SHARED, UNRECORDED, is_plain_key};
use super::unknowns::unmarked;
use super::walk::{each, unwrapped, weight_ids};
use crate::context::{self, Key};
use crate::printable::clipped;
use crate::tensor::with_temporary_stream;

/// Keeps the constructors that a check for edits runs from starting checks of their own.
const REMAKING: context::Part<bool> = context::Part::new(Key::Remaking);

/// A value as `cell_init_args` writes it.
pub(crate) fn describe(field: &dyn Field) -> String {
    unmarked(&Writer::new(Edition::Current).value(field))
}

/// As [`describe`], for a text that is only shown, and so need not tell of edits.
pub(super) fn describe_as_constructed(field: &dyn Field) -> String {
    unmarked(&Writer { marks_edits: false, ..Writer::new(Edition::Current) }.value(field))
}

/// As [`describe`], without the arguments that are cells: short enough for a table or a message.
pub(crate) fn describe_briefly(field: &dyn Field) -> String {
    const LONGEST: usize = 200;
    clipped(&heading(field).map_or_else(|| describe(field), |heading| heading.text()), LONGEST)
}

/// The parts of what [`describe_briefly`] gives for a cell or a container.
pub(super) fn heading(field: &dyn Field) -> Option<Heading> {
    let named = |name: &str| Some(Heading { name: name.into(), ..Heading::default() });
    match unwrapped(field).field_view() {
        View::Cell(cell) => {
            let Heading { name, arguments, setters } =
                Writer { has_cells: false, ..Writer::new(Edition::Current) }.heading(&cell);
            Some(Heading { name, arguments: unmarked(&arguments), setters: unmarked(&setters) })
        }
        View::List(_) => named("List"),
        View::Tuple(_) => named("Tuple"),
        View::Map(_) => named("Map"),
        _ => None,
    }
}

#[derive(Default)]
pub(super) struct Heading {
    pub(super) name: String,
    pub(super) arguments: String,
    pub(super) setters: String,
}

impl Heading {
    fn text(&self) -> String {
        format!("{}({}){}", self.name, self.arguments, self.setters)
    }
}

/// Its texts have their unknown sizes [marked](super::unknowns).
pub(super) struct Writer {
    edition: Edition,
    has_cells: bool,
    marks_edits: bool,
    /// The weights of the cells that have been written.
    seen: RefCell<HashSet<u64>>,
}

impl Writer {
    pub(super) fn new(edition: Edition) -> Self {
        Self { edition, has_cells: true, marks_edits: true, seen: RefCell::default() }
    }

    pub(super) fn value(&self, field: &dyn Field) -> String {
        outline(field, &|cell| self.heading(cell).text())
    }

    fn heading(&self, cell: &CellView<'_>) -> Heading {
        let (owner, is_current) = (cell.module.as_field(), self.edition == Edition::Current);
        let mut heading = Heading { name: cell.info.title(), ..Heading::default() };
        let recorded = cell.parts.iter().find_map(|part| match part {
            Part::Field(field, Kind::State) => match field.field_view() {
                View::InitArgs(recorded) => Some(recorded),
                _ => None,
            },
            _ => None,
        });
        // Those of the constructor, and then each setter's name with its own.
        let mut calls = vec![("", Vec::new())];
        let entries = recorded.and_then(|recorded| shown(recorded, self.edition, Some(owner)));
        for (name, text) in entries.iter().flatten().filter(|it| it.0 != EDITED) {
            match calls.last_mut() {
                _ if name.starts_with(CONSTRUCTOR) => heading.name += if is_current { name } else { "" },
                Some((_, arguments)) if !name.starts_with(SETTER) => arguments.push(format!("{name}={text}")),
                _ => calls.push((name, Vec::new())),
            }
        }
        let (mut arguments, mut is_innermost) = (calls.remove(0).1, true);
        if entries.is_none() || is_current && cell.info.attrs.is_some() {
            arguments = self.fields(cell, &mut is_innermost);
        }
        if is_current {
            for (label, value) in self.options(owner) {
                arguments.retain(|argument| !argument.starts_with(&label));
                arguments.push(label + &value);
            }
            if recorded.is_some_and(|it| it.entries.is_none()) && self.has_cells {
                arguments.push(format!("{UNRECORDED}=None"));
            }
            heading
                .name
                .extend(Some(parameter_list(owner)).filter(|it| !it.is_empty()).map(|it| format!("<{it}>")));
            heading
                .setters
                .extend(calls.iter().map(|(name, arguments)| format!("{name}({})", arguments.join(", "))));
        }
        heading.arguments = arguments.join(", ");
        if is_current && self.has_cells {
            if self.marks_edits && is_edited(cell, recorded, &heading) {
                heading.setters += EDITED;
            }
            if is_innermost && self.is_shared(owner) {
                heading.setters += SHARED;
            }
        }
        heading
    }

    fn is_shared(&self, cell: &dyn Field) -> bool {
        let (ids, mut seen) = (weight_ids(cell), self.seen.borrow_mut());
        let is_shared = ids.iter().any(|id| seen.contains(id));
        seen.extend(ids);
        is_shared
    }

    /// Each `name=`, and its value.
    fn options(&self, layer: &dyn Field) -> impl Iterator<Item = (String, String)> {
        layer.field_options().into_iter().filter_map(|(name, value)| {
            let value = match value? {
                Shown::Text(text) => text,
                Shown::Part(part) => {
                    self.has_cells.then(|| Self { seen: RefCell::default(), ..*self }.value(part))?
                }
            };
            Some((format!("{name}="), value))
        })
    }

    /// Each `name=value`: the fields in `attrs`, or else all fields but state.
    fn fields(&self, cell: &CellView<'_>, is_innermost: &mut bool) -> Vec<String> {
        let mut arguments = Vec::new();
        for (info, part) in
            cell.info.shown().into_iter().map(|index| (&cell.info.fields[index], cell.parts[index]))
        {
            *is_innermost &= !matches!(part, Part::Field(_, Kind::Cell));
            let text = match part {
                Part::Skipped => continue,
                Part::Field(_, Kind::Cell) if !self.has_cells => continue,
                Part::Arg(value) => value.text(),
                Part::Field(field, kind) => match field.field_view() {
                    // An optional weight stands for the option that made it: `bias=true`.
                    View::Some(_) if kind == Kind::State => "true".into(),
                    View::None if kind == Kind::State => "false".into(),
                    View::Map(entries) if info.flatten => {
                        let is_bare = |key: &str| is_plain_key(key) || self.edition == Edition::First;
                        let quoted = |key: String| if is_bare(&key) { key } else { format!("{key:?}") };
                        arguments.extend(
                            entries
                                .into_iter()
                                .map(|(key, item)| format!("{}={}", quoted(key), self.value(item))),
                        );
                        continue;
                    }
                    _ => self.value(field),
                },
            };
            arguments.push(if info.ident.is_empty() { text } else { format!("{}={text}", info.ident) });
        }
        arguments
    }
}

/// Whether `heading` would make another cell than this, apart from any edits of the cells that it shows.
fn is_edited(cell: &CellView<'_>, recorded: Option<&InitArgs>, heading: &Heading) -> bool {
    let owner = cell.module.as_field();
    if let Some(recorded) = recorded.filter(|it| it.entries.is_some()) {
        return recorded.is_outdated(owner);
    }
    let (mut has_rule, mut has_layers) = (false, false);
    for part in &cell.parts {
        let Part::Field(field, kind) = *part else { continue };
        has_layers |= kind == Kind::Cell;
        if kind == Kind::State || cell.info.attrs.is_some() {
            each(field, &mut |view| has_rule |= matches!(view, View::Param(it) if it.rule().is_some()));
        }
    }
    let read = owner.field_reader().filter(|_| has_layers && !REMAKING.with(|it| *it));
    let remade = || with_temporary_stream(0, || read?(&unmarked(&heading.text())));
    has_rule
        || read.is_some() && REMAKING.during(true, remade).0.is_some_and(|it| !Layout::of(&*it).fits(owner))
}
