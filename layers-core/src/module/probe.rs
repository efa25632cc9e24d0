//! Lets generated code use a trait if a type has it, and do something else if not.
//!
//! A method call on a `Probe` tries each level in turn, through `Deref`, and takes the first whose
//! bounds hold.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::fmt::{Debug, Display};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::describe::Writer;
use super::field::{AsField, Field};
use super::init_args::{InitArgs, Text};
use super::rebuild::BuildFn;
use super::registry::Recipes;
use super::setters::finish_constructor;
use super::steps::Arguments;
use super::text::to_text;
use super::walk::weight_ids;
use super::{Forward, Module};
use crate::error::Result;
use crate::tensor::{Tensor, Tensors};

pub struct Probe<T, const LEVEL: u8 = 0>(PhantomData<fn() -> T>);

impl<T> Probe<T> {
    pub const NEW: Self = Self(PhantomData);

    pub fn of(_: &T) -> Self {
        Self::NEW
    }

    pub fn beside<Cell>(_: &T) -> Probe<(Cell, T)> {
        Probe::NEW
    }
}

macro_rules! levels {
    ($($level:literal $next:literal),*) => {$(
        impl<T> Deref for Probe<T, $level> {
            type Target = Probe<T, $next>;

            fn deref(&self) -> &Self::Target {
                &Probe(PhantomData)
            }
        }
    )*};
}

levels!(0 1, 1 2, 2 3, 3 4, 4 5, 5 6, 6 7, 7 8, 8 9, 9 10);

impl<T: Forward> Probe<T> {
    pub fn recipes(&self) -> Recipes {
        Recipes::layer::<T, Tensor, Tensor>()
    }
}

impl<T: Forward<In, Out>, In: Tensors, Out: Tensors> Probe<(T, In, Out)> {
    pub fn signature(&self) -> Option<Recipes> {
        Some(Recipes::layer::<T, In, Out>())
    }
}

impl<T> Probe<T, 1> {
    pub fn signature(&self) -> Option<Recipes> {
        None
    }
}

impl<T: Clone> Probe<T> {
    pub fn try_clone(&self, value: &T) -> Option<T> {
        Some(value.clone())
    }
}

impl<T: Default> Probe<T> {
    pub fn try_default(&self) -> Option<fn() -> T> {
        Some(T::default)
    }
}

impl<T> Probe<T, 1> {
    pub fn recipes(&self) -> Recipes
    where
        T: Module,
    {
        Recipes::module::<T>()
    }

    pub fn try_clone(&self, _: &T) -> Option<T> {
        None
    }

    pub fn try_default(&self) -> Option<fn() -> T> {
        None
    }
}

impl<T: Field> Probe<T> {
    pub fn seal(&self, cell: &mut T, recorded: &InitArgs) {
        finish_constructor(cell, recorded);
    }

    pub fn reader(&self) -> Option<BuildFn<T>> {
        Some(T::field_build)
    }
}

impl<T: Field, E> Probe<Result<T, E>, 1> {
    pub fn seal(&self, cell: &mut Result<T, E>, recorded: &InitArgs) {
        cell.iter_mut().for_each(|cell| finish_constructor(cell, recorded));
    }
}

impl<T: DeserializeOwned> Probe<T, 1> {
    pub fn reader(&self) -> Option<BuildFn<T>> {
        Some(|node, builder| builder.value(node))
    }
}

impl<T> Probe<T, 2> {
    pub fn seal(&self, _: &mut T, _: &InitArgs) {}

    pub fn reader(&self) -> Option<BuildFn<T>> {
        None
    }
}

// An argument that `skip` names is looked at only if it is a string or an integer, which a cell around this one may have too.
impl<T: AsRef<str>> Probe<T> {
    pub fn withheld(&self, text: &T) -> Text {
        Text::of_value(to_text(text.as_ref()))
    }
}

impl<T: AsRef<str>> Probe<Option<T>, 1> {
    pub fn withheld(&self, text: &Option<T>) -> Text {
        Text::of_value(text.as_ref().map(|text| to_text(text.as_ref())).unwrap_or_default())
    }
}

impl<T: Copy + Display + TryInto<i128>> Probe<T, 2> {
    pub fn withheld(&self, number: &T) -> Text {
        Text::of_value(number.to_string())
    }
}

impl<T> Probe<T, 3> {
    pub fn withheld(&self, _: &T) -> Text {
        Text::of_value(String::new())
    }
}

// The cell `T`, from what its `new` or a setter returns.
impl<T> Probe<(T, T)> {
    pub fn made(&self, cell: T, _: &Arguments<'_, '_>) -> Result<T> {
        Ok(cell)
    }
}

impl<T> Probe<(T, Result<T>)> {
    pub fn made(&self, cell: Result<T>, arguments: &Arguments<'_, '_>) -> Result<T> {
        cell.or_else(|error| arguments.refuse(&error.message()))
    }
}

impl<T, E: Display> Probe<(T, Result<T, E>), 1> {
    pub fn made(&self, cell: Result<T, E>, arguments: &Arguments<'_, '_>) -> Result<T> {
        cell.or_else(|error| arguments.refuse(&error))
    }
}

impl<T, Other> Probe<(T, Other), 2> {
    pub fn made(&self, _: Other, arguments: &Arguments<'_, '_>) -> Result<T> {
        arguments
            .refuse(&"a text can run only a `new` that gives `Self`, or a `Result` whose error has `Display`")
    }
}

fn of_cells(cells: &[&dyn Field], [open, close]: [&str; 2]) -> Text {
    let describe = |edition| {
        let writer = Writer::new(edition);
        format!(
            "{open}{}{close}",
            cells.iter().map(|cell| writer.value(*cell)).collect::<Vec<_>>().join(", ")
        )
    };
    Text::of_cells(&describe, cells.iter().flat_map(|cell| weight_ids(*cell)).collect())
}

/// The ways in which `#[cell_init]` can write an argument, best first. Serde comes before `Field`, which
/// would choose a borrowed string and then demand that it be `'static`.
macro_rules! argument_texts {
    ($($level:literal [$($generics:tt)*] $type:ty, |$value:ident| $text:expr;)*) => {$(
        impl<$($generics)*> Probe<$type, $level> {
            pub fn text(&self, $value: &$type) -> Text {
                $text
            }
        }
    )*};
}

argument_texts! {
    0 [T: Serialize, const N: usize] [T; N], |items| Text::of_value(to_text(&items[..]));
    1 [T: Serialize] T, |value| Text::of_value(to_text(value));
    2 [T: Field] T, |cell| of_cells(&[cell], ["", ""]);
    3 [T: Deref<Target: AsField>] T, |cell| of_cells(&[AsField::as_field(&**cell)], ["", ""]);
    4 [T: Deref<Target = [F]>, F: Field] T, |cells| of_cells(&Vec::from_iter(cells.iter().map(F::as_field)), ["[", "]"]);
    5 [T: Deref<Target: Serialize> + Debug] T, |shared| Text::of_shared(shared, &|| to_text(&**shared));
    6 ['a, T: Deref<Target: Serialize> + Debug] &'a T, |shared| Text::of_shared(shared, &|| to_text(&***shared));
    7 [T: Debug] T, |value| Text::of_debug(value);
    8 [T: AsRef<str>] T, |text| Text::of_value(to_text(text.as_ref()));
    9 [T: Display] T, |value| Text::of_value(to_text(&value.to_string()));
}

impl<T> Probe<T, 10> {
    pub fn text(&self, value: &T) -> Text
    where
        T: Recordable,
    {
        value.unreachable()
    }
}

/// Implemented by nothing: it is here for its message.
#[diagnostic::on_unimplemented(
    message = "`#[cell_init]` cannot record an argument of type `{Self}`",
    label = "this is not a cell, and has neither `Serialize` nor `Debug`",
    note = "give the type one of those, or leave the argument out with `#[cell_init(skip(name))]`"
)]
pub trait Recordable {
    fn unreachable(&self) -> Text;
}
