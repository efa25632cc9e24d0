//! A cell's `new` and its setters, in the form that a text can run.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::fmt::Display;

use super::node::NodeId;
use super::rebuild::{BuildFn, Builder};
use super::syntax::{Syntax, mistake};
use crate::error::Result;

/// The constructor `new`, which gets no cell, or a setter.
pub struct Step<T> {
    pub name: &'static str,
    pub parameters: &'static [&'static str],
    pub run: fn(Option<T>, &mut Arguments<'_, '_>) -> Result<T>,
}

/// Lists `new`, and then the setters.
pub type Steps<T> = fn() -> Vec<Step<T>>;

/// What a type has that has no `#[cell_init] fn new`. An inherent constant of the same name comes before this one.
pub trait NoSteps: Sized {
    const __CELL_STEPS: Option<Steps<Self>> = None;
}

impl<T> NoSteps for T {}

/// The cell that a setter is called on.
pub fn receiver<T>(cell: Option<T>) -> T {
    cell.expect("`new` is the first step")
}

/// The values for one step, in the order of its parameters.
pub struct Arguments<'a, 'b> {
    pub(super) builder: &'a mut Builder<'b>,
    pub(super) values: std::vec::IntoIter<(&'static str, Syntax)>,
    pub(super) at: usize,
}

impl Arguments<'_, '_> {
    /// `build` is `None` for a type that no text can give.
    pub fn next<T>(&mut self, build: Option<BuildFn<T>>) -> Result<T> {
        let (name, node) = self.next_node();
        match build {
            Some(build) => self.builder.child("", node, build),
            None => self.refuse(&unreadable(name, std::any::type_name::<T>())),
        }
    }

    fn next_node(&mut self) -> (&'static str, NodeId) {
        let (name, value) = self.values.next().expect("a step reads each of its parameters once");
        (name, self.builder.add(value))
    }

    pub fn refuse<T>(&self, why: &dyn Display) -> Result<T> {
        self.builder.checked(mistake(self.at, why))
    }
}

fn unreadable(name: &str, type_name: &str) -> String {
    format!(
        "the argument `{name}` has no text form, as `{type_name}` is no cell and lacks serde's `Deserialize`"
    )
}
