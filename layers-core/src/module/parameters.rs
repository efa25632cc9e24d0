//! The generic parameters of a cell that its fields do not show, such as the 2 of a `Pow<2>`.

#![allow(missing_docs, reason = "only generated code names these items")]

use super::field::Field;
use super::info::Parameter;
use super::node::{NodeId, Parameters};
use super::rebuild::Builder;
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
