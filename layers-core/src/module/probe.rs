//! Lets generated code use a trait if a type has it, and do something else if not.
//!
//! A method call on a `Probe` tries each level in turn, through `Deref`, and takes the first whose
//! bounds hold.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::fmt::{Debug, Display};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;

use super::describe::describe_in;
use super::field::{AsField, Field};
use super::init_args::Text;
use super::registry::Recipe;
use super::secrets::seal;
use super::text::to_text;
use super::{Forward, Module};
use crate::tensor::Tensor;

pub struct Probe<T, const LEVEL: u8 = 0>(PhantomData<fn() -> T>);

impl<T> Probe<T> {
    pub const NEW: Self = Self(PhantomData);

    pub fn of(_: &T) -> Self {
        Self::NEW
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

levels!(0 1, 1 2, 2 3, 3 4, 4 5, 5 6, 6 7, 7 8);

impl<T: Forward> Probe<T> {
    pub fn recipes(&self) -> Vec<Recipe> {
        Recipe::layer::<T, Tensor, Tensor>()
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
    pub fn recipes(&self) -> Vec<Recipe>
    where
        T: Module,
    {
        vec![Recipe::module::<T>()]
    }

    pub fn try_clone(&self, _: &T) -> Option<T> {
        None
    }

    pub fn try_default(&self) -> Option<fn() -> T> {
        None
    }
}

impl<T: Field> Probe<T> {
    pub fn seal(&self, cell: &T) {
        seal(cell);
    }
}

impl<T: Field, E> Probe<Result<T, E>, 1> {
    pub fn seal(&self, cell: &Result<T, E>) {
        cell.iter().for_each(|cell| seal(cell));
    }
}

impl<T> Probe<T, 2> {
    pub fn seal(&self, _: &T) {}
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
    2 [T: Field] T, |cell| Text::of_cells(&|edition| describe_in(edition, cell));
    3 [T: Deref<Target: Field>] T, |cell| Text::of_cells(&|edition| describe_in(edition, AsField::as_field(&**cell)));
    4 [T: Deref<Target = [F]>, F: Field] T, |cells| Text::of_cells(&|edition| {
        format!("[{}]", cells.iter().map(|it| describe_in(edition, it)).collect::<Vec<_>>().join(", "))
    });
    5 [T: Debug] T, |value| Text::of_debug(value);
    6 [T: AsRef<str>] T, |text| Text::of_value(to_text(text.as_ref()));
    7 [T: Display] T, |value| Text::of_value(to_text(&value.to_string()));
}

impl<T> Probe<T, 8> {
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
