//! What `#[cell_init]` does with the cell that a constructor or a setter gives.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::field::{CellView, Field, View};
use super::init_args::{Argument, CONSTRUCTOR, Flow, InitArgs, SETTER, Text, record_beside};
use super::layout::{accept_edits, init_args};
use super::secrets::seal;
use super::steps::Steps;
use super::syntax::EDITED;
use super::walk::{children, weight_ids};

/// `recorded` is the constructor's own call. A branch that gives another constructor's cell has that one's, with its setters.
pub(super) fn finish_constructor<T: Field>(cell: &mut T, recorded: &InitArgs) {
    let known = |steps: Steps<T>| {
        let steps = steps();
        steps[0].parameters.iter().copied().chain(steps[1..].iter().map(|step| step.name)).collect()
    };
    finish(cell, recorded, &|| T::field_steps().map(known), std::any::type_name::<T>().contains('<'));
}

/// `known` gives the arguments that a text may give `new`.
fn finish(
    cell: &mut dyn Field,
    recorded: &InitArgs,
    known: &dyn Fn() -> Option<Vec<&'static str>>,
    is_generic: bool,
) {
    seal(cell);
    accept_edits(cell);
    let View::Cell(CellView { info, .. }) = cell.field_view() else { return };
    let Some(InitArgs { entries: Some(entries), .. }) = init_args(cell) else { return };
    let calls = entries.iter().position(|it| it.name.starts_with(SETTER)).unwrap_or(entries.len());
    if !entries[..calls].iter().map(Arc::as_ptr).eq(recorded.entries.iter().flatten().map(Arc::as_ptr)) {
        // Those setters may have been given what this constructor is to keep secret.
        if calls < entries.len() && recorded.entries.iter().flatten().any(|it| it.is_withheld()) {
            entries.truncate(calls);
            entries.push(edited());
        }
        return;
    }
    // A constructor's own calls of setters happen anyway when its text is read.
    entries.truncate(calls);

    // Another constructor is named only if its text could pass for a call of `new`. A generic cell's may be hidden.
    if entries.first().is_some_and(|it| it.name.starts_with(CONSTRUCTOR)) {
        let mut shown = entries[1..]
            .iter()
            .filter(|it| info.attrs.is_none() && !it.is_withheld() && !it.was_secret.load(Relaxed));
        if !known().map_or(is_generic, |known| shown.all(|it| known.contains(&it.name.as_str()))) {
            entries.remove(0);
        }
    }
}

/// The arguments that `cell` will have recorded after a setter's `call`.
pub fn after_setter(cell: &dyn Field, call: &str, arguments: Vec<(&str, Text, Flow)>) -> InitArgs {
    let call = record_beside(weight_ids(cell).into_iter().collect(), call, arguments);
    let before = children(cell.field_view())
        .into_iter()
        .find_map(|(_, part)| (part as &dyn Any).downcast_ref::<InitArgs>());
    let edit = before.filter(|it| it.is_outdated(cell)).map(|_| edited());
    let both = before.and_then(|it| it.entries.clone()).zip(call.entries);
    InitArgs::of(both.map(|(before, call)| before.into_iter().chain(edit).chain(call).collect()))
}

fn edited() -> Arc<Argument> {
    Argument::new(EDITED.into(), Text::of_value(String::new()), None)
}

/// What a recorded setter may return.
#[diagnostic::on_unimplemented(
    message = "a setter with `#[cell_init]` gives `Self` or `Result<Self>`, not `{Self}`",
    note = "a constructor that takes `self` must fill its cell's field from the local variable `init_args`"
)]
pub trait Chained<Cell> {
    fn with_init_args(self, recorded: InitArgs) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Field> Chained<T> for T {
    fn with_init_args(mut self, recorded: InitArgs) -> Self {
        finish_setter(&mut self, recorded);
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T: Field, E> Chained<T> for Result<T, E> {
    fn with_init_args(self, recorded: InitArgs) -> Self {
        self.map(|cell| Chained::<T>::with_init_args(cell, recorded))
    }
}

fn finish_setter(cell: &mut dyn Field, recorded: InitArgs) {
    init_args(cell).into_iter().zip([recorded]).for_each(|(place, recorded)| *place = recorded);
    seal(cell);
}
