//! The generic parameters of a cell that its fields do not show, such as the 2 of a `Pow<2>`.

#![allow(missing_docs, reason = "only generated code names these items")]

use super::field::Field;
use super::info::Parameter;
use super::node::{NodeId, Parameters};
use super::rebuild::Builder;
use super::syntax::{Parsed, mistake};
use crate::error::Result;

pub fn have_no_size(sizes: &[usize]) -> bool {
    sizes.iter().all(|&size| size == 0)
}

pub(super) fn parameters(cell: &dyn Field) -> Parameters {
    let mut found = Parameters::new();
    cell.field_parameters(&mut |name, parameter| {
        let text = match parameter {
            Parameter::Const(value) => format!("{value:?}"),
            Parameter::Type(name) => without_paths(name),
        };
        found.insert(name.to_owned(), text);
    });
    found
}

/// What stands between `<` and `>` in a cell's text.
pub(super) fn parameter_list(cell: &dyn Field) -> String {
    parameters(cell).into_values().collect::<Vec<_>>().join(", ")
}

pub(super) fn check_parameters(given: Option<(usize, &str)>, own: &str) -> Parsed<()> {
    match given.filter(|(_, given)| given.replace(' ', "") != own.replace(' ', "")) {
        Some((at, given)) => mistake(
            at,
            format_args!("expected a cell with the generic parameters `<{own}>`, not `<{given:.80}>`"),
        ),
        None => Ok(()),
    }
}

/// `Vec<Dense>` for `alloc::vec::Vec<train::Dense>`, so that a type may move to another module or crate.
pub(super) fn without_paths(type_name: &str) -> String {
    let mut short = String::new();
    for piece in type_name.split("::") {
        short.truncate(short.trim_end_matches(|c: char| c.is_alphanumeric() || "_{}".contains(c)).len());
        short += piece;
    }
    short
}

impl Builder<'_> {
    /// Gives back the `cell` that was built from `node`, if it has the generic parameters of the saved one.
    pub fn with_parameters<T: Field>(&self, node: NodeId, cell: T) -> Result<T> {
        self.require_parameters(node, &cell).map(|()| cell)
    }

    fn require_parameters(&self, node: NodeId, cell: &dyn Field) -> Result<()> {
        let named = self.fields.parameters.as_ref().map(|(at, text)| (*at, text.as_str()));
        self.checked(check_parameters(named, &parameter_list(cell)))?;
        let (saved, own) = (self.type_of(node), parameters(cell));
        match saved.and_then(|saved| difference(&saved.parameters, &own)) {
            None => Ok(()),
            Some((name, then, now)) => Err(self.error(format_args!(
                "expected a cell whose parameter `{name}` is `{now}`, but the file's is `{then}`; load it as that \
                 type, or construct the model and call `load_weights`"
            ))),
        }
    }
}

/// The name, the saved text and the own text of a parameter in which a cell differs from the one that was saved.
fn difference<'a>(saved: &'a Parameters, own: &'a Parameters) -> Option<(&'a str, &'a str, &'a str)> {
    own.iter().enumerate().find_map(|(index, (name, now))| {
        // A parameter may have been renamed or added since.
        let renamed = || saved.get_index(index).filter(|_| saved.len() == own.len()).map(|(_, then)| then);
        let then = saved.get(name).or_else(renamed)?;
        (then != now).then_some((name.as_str(), then.as_str(), now.as_str()))
    })
}
