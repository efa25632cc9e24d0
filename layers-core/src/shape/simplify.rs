//! Arithmetic on sizes, which keeps every formula in one normal form.

use super::Dim;
use super::dim::{Fault, Size};
use super::expression::{Atom, Term, floor_div};
use crate::sorting::Order;

/// A product with more terms than this stays in brackets, so that formulas cannot grow exponentially.
const MOST_TERMS: usize = 64;

type Outcome = Result<Dim, Fault>;

/// Passes on a fault, computes with two numbers directly, and leaves the rest to `formulas`.
fn combine(
    a: Dim,
    b: Dim,
    numbers: impl FnOnce(i128, i128) -> Result<i128, Fault>,
    formulas: impl FnOnce() -> Outcome,
) -> Dim {
    let outcome = match (a.0, b.0, a.constant().zip(b.constant())) {
        (Size::Invalid(fault), ..) | (_, Size::Invalid(fault), _) => Err(fault),
        (.., Some((a, b))) => numbers(a.into(), b.into())
            .and_then(|value| i64::try_from(value).map_err(|_| Fault::Overflow))
            .map(known),
        _ => formulas(),
    };
    outcome.unwrap_or_else(Dim::from)
}

fn known(value: i64) -> Dim {
    Dim(Size::Known(value))
}

/// Gathers like terms.
fn sum(mut terms: Vec<Term>) -> Outcome {
    terms.order();
    let mut gathered: Vec<Term> = Vec::with_capacity(terms.len());
    for term in terms {
        match gathered.last_mut() {
            Some(last) if last.factors == term.factors => {
                last.coefficient = last.coefficient.checked_add(term.coefficient).ok_or(Fault::Overflow)?;
            }
            _ => gathered.push(term),
        }
    }
    gathered.retain(|term| term.coefficient != 0);
    Ok(Dim::from_sorted(gathered))
}

pub(super) fn add(a: Dim, b: Dim) -> Dim {
    combine(a, b, |a, b| Ok(a + b), || sum([a.terms(), b.terms()].concat()))
}

pub(super) fn sub(a: Dim, b: Dim) -> Dim {
    combine(a, b, |a, b| Ok(a - b), || Ok(add(a, mul(b, known(-1)))))
}

pub(super) fn mul(a: Dim, b: Dim) -> Dim {
    let multiply_out = || {
        let (left, right) = (a.terms(), b.terms());
        if left.len().min(right.len()) > 1 && left.len() * right.len() > MOST_TERMS {
            return Ok(mul(Atom::Group(a).into(), Atom::Group(b).into()));
        }
        let products = left.iter().flat_map(|x| right.iter().map(move |y| (x, y))).map(|(x, y)| {
            let mut factors = [&x.factors[..], &y.factors[..]].concat();
            factors.order();
            Ok(Term {
                factors,
                coefficient: x.coefficient.checked_mul(y.coefficient).ok_or(Fault::Overflow)?,
            })
        });
        sum(products.collect::<Result<_, _>>()?)
    };
    combine(a, b, |a, b| Ok(a * b), multiply_out)
}

pub(super) fn div(a: Dim, b: Dim) -> Dim {
    combine(a, b, floor_div, || match b.constant() {
        Some(0) => Err(Fault::DivisionByZero),
        Some(divisor) if divisor > 0 => divide_by_number(a, divisor),
        Some(_) => Ok(div(sub(known(0), a), sub(known(0), b))),
        None => Ok(divide_exactly(a, b).unwrap_or_else(|| Atom::Quotient(a, b).into())),
    })
}

pub(super) fn rem(a: Dim, b: Dim) -> Dim {
    sub(a, mul(b, div(a, b)))
}

/// `(d * whole + rest) / d` is `whole + rest / d`, for any integers.
fn divide_by_number(dividend: Dim, divisor: i64) -> Outcome {
    let (mut whole, mut rest) = (Vec::new(), Vec::new());
    for Term { factors, coefficient } in dividend.terms().iter().cloned() {
        if factors.is_empty() || coefficient % divisor == 0 {
            whole.push(Term { factors: factors.clone(), coefficient: coefficient.div_euclid(divisor) });
            rest.push(Term { factors, coefficient: coefficient.rem_euclid(divisor) });
        } else {
            rest.push(Term { factors, coefficient });
        }
    }
    Ok(add(sum(whole)?, divide_remainder(sum(rest)?, divisor)?))
}

/// Divides a formula whose constant is in `0..divisor` and whose other terms `divisor` does not divide.
fn divide_remainder(rest: Dim, divisor: i64) -> Outcome {
    if rest.constant().is_some() {
        return Ok(known(0));
    }
    let terms = rest.terms();

    // `(g * x + c) / (g * d)` is `(x + c / g) / d`.
    let unknown = terms.iter().filter(|term| !term.factors.is_empty());
    let common = unknown.fold(divisor, |common, term| gcd(common, term.coefficient % common));
    if common > 1 {
        let reduce = |term: &Term| Term { coefficient: term.coefficient / common, ..term.clone() };
        return divide_by_number(sum(terms.iter().map(reduce).collect())?, divisor / common);
    }

    // `(x / a + y) / d` is `(x + a * y) / (a * d)`.
    for term in terms.iter().filter(|term| term.coefficient == 1) {
        if let [quotient @ Atom::Quotient(inner, inner_divisor)] = &term.factors[..]
            && inner_divisor.constant().is_some()
        {
            let others = sub(rest, quotient.clone().into());
            let merged = div(add(*inner, mul(others, *inner_divisor)), mul(*inner_divisor, known(divisor)));
            if !matches!(merged.0, Size::Invalid(_)) {
                return Ok(merged);
            }
        }
    }
    Ok(Atom::Quotient(rest, known(divisor)).into())
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The formula that gives `dividend` when multiplied by `divisor`, found by long division.
fn divide_exactly(dividend: Dim, divisor: Dim) -> Option<Dim> {
    let leading = |dim: Dim| {
        dim.terms()
            .iter()
            .max_by(|x, y| (x.factors.len(), &x.factors).cmp(&(y.factors.len(), &y.factors)))
            .cloned()
    };
    let lead = leading(divisor)?;
    let (mut quotient, mut rest) = (known(0), dividend);
    for _ in 0..MOST_TERMS {
        let Some(mut step) = leading(rest) else {
            return rest.is(0).then_some(quotient);
        };
        for factor in &lead.factors {
            step.factors.remove(step.factors.iter().position(|it| it == factor)?);
        }
        if step.coefficient.checked_rem(lead.coefficient)? != 0 {
            return None;
        }
        step.coefficient /= lead.coefficient;
        let step = Dim::from_sorted(vec![step]);
        (quotient, rest) = (add(quotient, step), sub(rest, mul(step, divisor)));
    }
    None
}

/// Whether `a >= b` under every binding, using that `d * (x / d)` is at most `x`.
fn is_at_least(a: Dim, b: Dim) -> bool {
    let excess = sub(a, b);
    let lower_bound = |term: &Term| match term.factors[..] {
        [Atom::Quotient(x, Dim(Size::Known(d)))] if term.coefficient < 0 && term.coefficient % d == 0 => {
            mul(x, known(term.coefficient / d))
        }
        _ => Dim::from_sorted(vec![term.clone()]),
    };
    excess.is_never_negative()
        || (!excess.terms().is_empty()
            && excess.terms().iter().map(lower_bound).fold(known(0), add).is_never_negative())
}

/// The larger or the smaller of two sizes.
pub(super) fn extreme(a: Dim, b: Dim, larger: bool) -> Dim {
    let pick = |small, large| if larger { large } else { small };
    let formulas = || {
        let plain = |dim| add(dim, known(0));
        let (first, second) = if a.0 < b.0 { (plain(b), plain(a)) } else { (plain(a), plain(b)) };
        Ok(if is_at_least(first, second) {
            pick(second, first)
        } else if is_at_least(second, first) {
            pick(first, second)
        } else {
            if larger { Atom::Max(first, second) } else { Atom::Min(first, second) }.into()
        })
    };
    combine(a, b, |a, b| Ok(if larger { a.max(b) } else { a.min(b) }), formulas)
}
