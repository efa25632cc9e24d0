//! Telling which recorded arguments are meant for skipped fields, and so must be in no text and no file.
//!
//! An argument is secret if
//!
//! - `skip` names it, in which case it is kept only for the cells around this one to know it by;
//! - it, or a part of it, fills skipped fields and no others; or
//! - it may have reached a skipped field, here or in an inner cell, and has a value that no saved field shows.
//!
//! The last rule goes by strings, by what an inner cell keeps secret, or by the [numbers](super::hidden_numbers) that
//! skipped fields hold, so that a `width` stays recorded.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use super::debug_text::strings;
use super::field::{CellView, Field, Part, View};
use super::hidden_numbers::{Hidden, shown_numbers};
use super::info::{FieldInfo, Kind};
use super::init_args::{Argument, CONSTRUCTOR, Edition, Flow, InitArgs, SETTER};
use super::outline::outline;
use super::parameters::without_paths;
use super::unknowns::resolved;
use super::walk::{each, unwrapped, walk};

impl Flow {
    fn fills_only_skipped(&self, cell: &CellView<'_>) -> bool {
        self.fields.iter().any(|names| {
            let filled = (0..cell.parts.len()).filter(|&index| is_among(names, cell, index));
            let are_skipped: Vec<_> =
                filled.map(|index| matches!(cell.parts[index], Part::Skipped)).collect();
            are_skipped.contains(&true) && !are_skipped.contains(&false)
        })
    }

    /// Whether this `argument` is put in a field of a struct in a `#[cell(arg)]`, whose `saved` text shows neither, in any spelling.
    fn is_skipped_by_serde(&self, cell: &CellView<'_>, index: usize, argument: &str, saved: &str) -> bool {
        let plain = |text: &str| text.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
        let is_in_name = |it: char| it.is_alphanumeric() || "_-".contains(it);
        let before_values = saved.split(['=', ':']).map(|it| it.trim_end_matches('"'));
        let keys =
            Vec::from_iter(before_values.filter_map(|it| it.rsplit(|it| !is_in_name(it)).next()).map(plain));
        let is_left_out = |name: &&str| name.starts_with('.') && !keys.contains(&plain(name));
        self.fields.iter().any(|names| is_among(names, cell, index) && names.iter().any(is_left_out))
            && !plain(saved).contains(&plain(argument))
    }

    fn may_reach(&self, cell: &CellView<'_>, index: usize) -> bool {
        self.escapes || self.fields.iter().any(|names| is_among(names, cell, index))
    }
}

fn is_among(names: &[&str], cell: &CellView<'_>, index: usize) -> bool {
    match cell.info.fields[index].ident {
        "" => names.contains(&index.to_string().as_str()),
        ident => names.contains(&ident),
    }
}

/// What the skipped fields in or below one field could hold.
#[derive(Default)]
struct Hiding {
    may_hold_text: bool,
    /// The texts of the arguments that inner cells put in skipped fields.
    inner_secrets: Vec<String>,
}

/// The name and the text of each argument that describes `owner`, the nearest cell around `recorded`.
pub(super) fn shown<'a>(
    recorded: &'a InitArgs,
    edition: Edition,
    owner: Option<&dyn Field>,
) -> Option<Vec<(&'a str, Cow<'a, str>)>> {
    let mut arguments: Vec<&Argument> =
        recorded.entries.as_deref()?.iter().map(|it| &**it).filter(|it| !it.is_withheld()).collect();
    if let (Edition::Current, Some(View::Cell(cell))) = (edition, owner.map(Field::field_view)) {
        if cell.info.attrs.is_some() {
            // They stand in for the constructor's arguments, but do not tell which it was, or what followed.
            let setters =
                arguments.iter().position(|it| it.name.starts_with(SETTER)).unwrap_or(arguments.len());
            let setters = arguments.split_off(setters);
            arguments.retain(|argument| argument.name.starts_with(CONSTRUCTOR));
            arguments.extend(setters);
        }
        let is_secret = is_secret_in(&cell);
        arguments.retain(|argument| !is_secret(argument));
    }
    let shown = arguments.into_iter().map(|Argument { name, text, .. }| {
        let text = text.first.as_ref().filter(|_| edition == Edition::First).unwrap_or(&text.current);
        (name.as_str(), resolved(text, owner))
    });
    Some(shown.collect())
}

/// The test for the arguments that `cell` recorded.
fn is_secret_in(cell: &CellView<'_>) -> impl Fn(&Argument) -> bool {
    let (hiding, saved) = (LazyCell::new(|| hiding(cell)), LazyCell::new(|| saved_values(cell)));
    move |Argument { name, text, flow, was_secret }| {
        let Some(flow) = flow else { return was_secret.load(Relaxed) };
        if was_secret.load(Relaxed) || flow.fills_only_skipped(cell) {
            return true;
        }
        let is_unsaved = |value: &str| !saved.contains(value);
        let reached =
            cell.entries().zip(&*hiding).enumerate().filter(|(index, _)| flow.may_reach(cell, *index));
        reached.into_iter().any(|(index, ((info, part), hiding))| {
            let may_hold_text = hiding.may_hold_text
                || matches!(part, Part::Arg(value) if flow.is_skipped_by_serde(cell, index, &text.current, &value.text()));
            let is_bytes = may_hold_text && !flow.escapes && text.current.starts_with('[');
            let is_itself = matches!(part, Part::Skipped) && (info.ident == name || is_bytes);
            (is_itself || hiding.inner_secrets.contains(&text.current)) && is_unsaved(&text.current)
                || strings(&text.current)
                    .any(|it| is_unsaved(it) && hiding.inner_secrets.iter().any(|secret| secret == it))
                || may_hold_text && !text.is_of_cells && strings(&text.current).any(is_unsaved)
        })
    }
}

/// Keeps secret what is so in a cell that has just been constructed, whatever parts it loses later.
pub(super) fn seal(cell: &dyn Field) {
    let View::Cell(cell) = unwrapped(cell).field_view() else { return };
    let is_secret = is_secret_in(&cell);
    // Only now, since a counter in a skipped field may come to hold any number.
    let hidden = hidden(&cell);
    let secrets = recorded(&cell).filter(|it| is_secret(it) || has_hidden_number(it, &cell, &hidden));
    secrets.for_each(|it| it.was_secret.store(true, Relaxed));
}

/// What the user's cells in `cell` keep out of files, each with the position of the field that it is in. The cell's own
/// skipped fields have none.
fn hidden(cell: &CellView<'_>) -> Vec<(Option<usize>, Hidden)> {
    let mut all = Vec::from_iter(Hidden::in_cell(cell.module.as_field()).into_iter().map(|it| (None, it)));
    for (index, part) in cell.parts.iter().enumerate() {
        let Part::Field(field, Kind::Cell) = *part else { continue };
        each(field, &mut |view| {
            if let View::Cell(inner) = view
                && inner.info.origin().is_some()
            {
                let withheld = recorded(inner).filter(|it| it.is_withheld() && !it.text.current.is_empty());
                let withheld = withheld.map(|it| Hidden { name: "", text: it.text.current.clone() });
                let found = Hidden::in_cell(inner.module.as_field()).into_iter().chain(withheld);
                all.extend(found.map(|it| (Some(index), it)));
            }
        });
    }
    all
}

fn has_hidden_number(argument: &Argument, cell: &CellView<'_>, hidden: &[(Option<usize>, Hidden)]) -> bool {
    let Argument { name, text, flow, .. } = argument;
    let Some(flow) = flow.filter(|_| !text.is_of_cells && !argument.is_withheld()) else { return false };
    let shown = LazyCell::new(|| {
        let reached = (0..cell.parts.len()).filter(|&index| flow.may_reach(cell, index));
        shown_numbers(&Vec::from_iter(reached.map(|index| cell.parts[index])))
    });
    let reached =
        hidden.iter().filter(|(index, _)| index.map_or(flow.escapes, |it| flow.may_reach(cell, it)));
    reached.flat_map(|(_, it)| it.taken_from(name, &text.current)).any(|number| !shown.contains(number))
}

/// One for each field of `cell`.
fn hiding(cell: &CellView<'_>) -> Vec<Hiding> {
    let mut all: Vec<Hiding> = cell.parts.iter().map(|_| Hiding::default()).collect();
    cell.module.as_field().field_skipped(&mut |it| all[it.index].may_hold_text = may_hold_text(it.type_name));
    for ((info, part), hiding) in cell.entries().zip(&mut all) {
        let Part::Field(field, Kind::Cell) = part else { continue };
        walk(field, &mut |_, field, view| {
            // What a built-in layer skips is not the user's choice.
            if let View::Cell(inner) = view
                && inner.info.origin().is_some()
            {
                field.field_skipped(&mut |it| hiding.may_hold_text |= may_hold_text(it.type_name));
                let is_withheld_text = |it: &Argument| it.is_withheld() && it.text.current.starts_with('"');
                // One that is none of this cell's strings may be made from any of them.
                let is_given =
                    |text: &str| recorded(cell).any(|it| strings(&it.text.current).any(|it| it == text));
                hiding.may_hold_text |=
                    recorded(inner).any(|it| is_withheld_text(it) && !is_given(&it.text.current));
                let is_secret = |it: &&Argument| {
                    is_withheld_text(it) || it.flow.is_some_and(|flow| flow.fills_only_skipped(inner))
                };
                hiding
                    .inner_secrets
                    .extend(recorded(inner).filter(is_secret).map(|it| it.text.current.clone()));
                hiding.may_hold_text |= inner.entries().any(|(info, part)| would_skip(info, part));
            }
        });
        hiding.may_hold_text |= would_skip(info, part);
    }
    all
}

/// Whether a field is an empty `Option` or list of cells that skip something, which it would have been given.
fn would_skip(info: &FieldInfo, part: Part<'_>) -> bool {
    let Part::Field(field, Kind::Cell) = part else { return false };
    if !matches!(field.field_view(), View::None)
        && !matches!(field.field_view(), View::List(items) if items.is_empty())
    {
        return false;
    }
    let (mut pending, mut seen) = (vec![info], HashSet::new());
    while let Some(field) = pending.pop() {
        let Some(ty) = field.ty else { return true };
        let own = ty()
            .1
            .iter()
            .filter(|it| it.origin().is_some() && seen.insert((it.module_path, it.name, it.variant)));
        pending.extend(own.flat_map(|it| it.fields));
    }
    false
}

fn recorded<'a>(cell: &CellView<'a>) -> impl Iterator<Item = &'a Argument> {
    cell.parts
        .iter()
        .flat_map(|part| match *part {
            Part::Field(field, Kind::State) => match field.field_view() {
                View::InitArgs(recorded) => recorded.entries.as_deref().unwrap_or_default(),
                _ => &[],
            },
            _ => &[],
        })
        .map(|argument| &**argument)
}

/// False for the usual caches: numbers and tensors in the standard containers. Bytes may be text.
fn may_hold_text(type_name: &str) -> bool {
    const TEXTLESS: &str = "bool f32 f64 i8 i16 i32 i64 isize u16 u32 u64 usize Tensor Shape Buffer KvCache Option Box \
                            Arc Vec VecDeque HashMap BTreeMap Mutex RwLock OnceLock";
    let name = without_paths(type_name);
    let mut words =
        name.split(|c: char| !c.is_alphanumeric()).filter(|it| it.starts_with(char::is_alphabetic));
    name != "u8" && words.any(|word| !word.starts_with("Atomic") && !TEXTLESS.split(' ').any(|it| it == word))
}

/// The text of each plain value and key that a file of `cell` holds anyway, and of each string in those.
fn saved_values(cell: &CellView<'_>) -> HashSet<String> {
    let mut texts = Vec::new();
    walk(cell.module.as_field(), &mut |_, _, view| match view {
        View::Value(value) => texts.push(value.text()),
        View::Map(entries) => texts.extend(entries.iter().map(|(key, _)| format!("{key:?}"))),
        View::Cell(cell) => texts.extend(cell.parts.iter().filter_map(|part| match part {
            Part::Field(field, Kind::Plain) => Some(outline(*field, &|_| String::new())),
            Part::Arg(value) => Some(value.text()),
            _ => None,
        })),
        _ => {}
    });
    texts.iter().flat_map(|text| strings(text).chain([text.as_str()])).map(str::to_owned).collect()
}

/// A line of the tree in a training checkpoint, cut before any argument that `model` keeps secret, and that its
/// own line `now` therefore lacks.
pub(crate) fn without_secrets(then: &str, now: &str, model: &dyn Field) -> String {
    let mut end = then.len();
    walk(model, &mut |_, field, view| {
        let View::Cell(cell) = view else { return };
        for part in &cell.parts {
            let Part::Field(state, Kind::State) = part else { continue };
            let View::InitArgs(arguments) = state.field_view() else { continue };
            let shown = shown(arguments, Edition::Current, Some(field)).unwrap_or_default();
            let secret = recorded(cell).filter(|it| shown.iter().all(|(name, _)| *name != it.name));
            let labels = secret.map(|it| format!("{}=", it.name)).filter(|label| !now.contains(label));
            end = labels.filter_map(|label| then.find(&label)).fold(end, usize::min);
        }
    });
    if end < then.len() { format!("{}..", &then[..end]) } else { then.to_owned() }
}
