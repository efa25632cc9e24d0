//! Writing formulas.

use std::fmt;

use super::Dim;
use super::expression::{Atom, Term};
use crate::sorting::Order;

/// Parts nested deeper are written `…`: formulas share their parts, so the whole could be exponentially long.
const DEEPEST: usize = 6;

pub(super) fn formula(dim: Dim, depth: usize) -> String {
    if dim.constant().is_some() {
        return dim.to_string();
    }
    // Positive terms lead and the constant trails: `w - h + 1`, but `5 - h`.
    let mut terms = dim.terms().into_owned();
    terms.order_by_key(|term| (term.factors.is_empty(), term.coefficient < 0));
    let first_positive = terms.iter().position(|term| term.coefficient > 0).unwrap_or(0);
    terms[..=first_positive].rotate_right(1);

    let term = |(position, Term { factors, coefficient }): (usize, &Term)| {
        let sign = match (position, *coefficient < 0) {
            (0, false) => "",
            (0, true) => "-",
            (_, false) => " + ",
            (_, true) => " - ",
        };
        let magnitude = coefficient.unsigned_abs();
        let mut parts = Vec::from_iter((magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string()));
        let alone = factors.len() == 1 && magnitude == 1 && sign != "-";
        parts.extend(factors.iter().map(|factor| match factor {
            Atom::Quotient(..) if !alone => format!("({})", atom(factor, depth)),
            _ => atom(factor, depth),
        }));
        format!("{sign}{}", parts.join(" * "))
    };
    terms.iter().enumerate().map(term).collect()
}

fn atom(atom: &Atom, depth: usize) -> String {
    let inner = |dim: &Dim| formula(*dim, depth + 1);
    let is_plain = |dim: &Dim| dim.get_static().is_some() || dim.as_symbol().is_some();
    let operand = |dim: &Dim| if is_plain(dim) { inner(dim) } else { format!("({})", inner(dim)) };
    match atom {
        Atom::Named(name) => name.to_string(),
        Atom::Anonymous(_) => "_".into(),
        _ if depth >= DEEPEST => "…".into(),
        Atom::Quotient(a, b) => format!("{} / {}", operand(a), operand(b)),
        Atom::Min(a, b) => format!("min({}, {})", inner(a), inner(b)),
        Atom::Max(a, b) => format!("max({}, {})", inner(a), inner(b)),
        Atom::Map(function, argument) => format!("{}({})", function.name, inner(argument)),
        Atom::Group(sum) => format!("({})", inner(sum)),
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&atom(self, 0))
    }
}
