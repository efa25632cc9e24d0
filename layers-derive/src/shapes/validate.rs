//! The rules that a contract must keep, one function for each.

use std::collections::HashSet;

use syn::{Ident, ReturnType, Signature};

use super::model::{Axis, Contract, Size, root, text};
use crate::errors::{Errors, suggestion};

pub(super) fn check(contract: &Contract, signature: &Signature, arguments: &[Ident], errors: &mut Errors) {
    function_can_fail(signature, errors);
    subjects_are_arguments(contract, arguments, errors);
    names_have_one_meaning(contract, errors);
}

fn function_can_fail(signature: &Signature, errors: &mut Errors) {
    if matches!(signature.output, ReturnType::Default) {
        errors.at(
            &signature.ident,
            "`#[shapes]` reports a wrong shape as an error, so this function must return a `Result`",
        );
    }
    if let Some(token) = signature.asyncness {
        errors.at(token, "`#[shapes]` cannot check an `async` function; put it on one that this calls");
    }
    if let Some(token) = signature.constness {
        errors.at(token, "`#[shapes]` cannot check a `const` function");
    }
}

fn subjects_are_arguments(contract: &Contract, arguments: &[Ident], errors: &mut Errors) {
    let known: Vec<String> = arguments.iter().map(Ident::to_string).collect();
    let mut seen = HashSet::new();
    for (subject, _) in &contract.inputs {
        match root(subject) {
            None => errors.at(subject, "expected an argument, or a part of one such as `batch.image`"),
            Some(name) if !arguments.contains(name) => {
                let advice = suggestion(&name.to_string(), &known);
                errors.at(name, format_args!("there is no argument `{name}`; {advice}"));
            }
            Some(_) if !seen.insert(text(subject)) => {
                errors.at(subject, format_args!("`{}` has two patterns; remove one", text(subject)));
            }
            Some(_) => {}
        }
    }
}

fn names_have_one_meaning(contract: &Contract, errors: &mut Errors) {
    for axis in contract.axes() {
        if let Axis::Rest(Some(name)) = axis
            && contract.sizes().flat_map(Size::names).any(|single| single == name)
        {
            errors.at(
                name,
                format_args!("`{name}` is one size elsewhere in this contract; give these axes another name"),
            );
        }
    }
}

/// A formula with a name that nothing settles would never be checked. `given` are the names that have values.
pub(super) fn formulas_can_be_checked(contract: &Contract, given: &[&Ident], errors: &mut Errors) {
    let mut known = given.to_vec();
    while let Some(name) = contract.sizes().find_map(|size| solved_by(size, &known)) {
        known.push(name);
    }
    for name in contract.sizes().flat_map(Size::names) {
        if !known.contains(&name) {
            errors.at(name, format_args!("no axis tells the size of `{name}`; give it an axis of its own, or write `_` for this axis"));
            known.push(name);
        }
    }
}

/// The name that an axis of this size settles: its only open one, unless a division has rounded it.
fn solved_by<'a>(size: &'a Size, known: &[&Ident]) -> Option<&'a Ident> {
    let is_known = |size: &Size| size.names().all(|name| known.contains(&name));
    match size {
        Size::Name(name) if !is_known(size) => Some(name),
        Size::Parenthesised(inner) => solved_by(inner, known),
        Size::Formula(left, '+' | '-' | '*', right) if is_known(left) => solved_by(right, known),
        Size::Formula(left, '+' | '-' | '*', right) if is_known(right) => solved_by(left, known),
        _ => None,
    }
}
