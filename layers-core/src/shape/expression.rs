//! How a formula over unknown sizes is stored and evaluated.
//!
//! A formula is a sorted sum of products. Each distinct formula is stored once for the life of the
//! process, which is what lets [`Dim`] be `Copy` and compare by address.

use std::any::TypeId;
use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::dim::{Fault, Size};
use super::numbering::{Lowest, Numbered};
use super::{Bindings, Dim};
use crate::error::{Error, Result, err};

pub(super) struct Expression {
    terms: Vec<Term>,
    /// Kept, since formulas share their parts and asking each anew could take exponential time.
    pub(super) is_never_negative: bool,
}

/// `coefficient * factors[0] * factors[1] * ...`, with the factors sorted.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term {
    pub(crate) factors: Vec<Atom>,
    pub(crate) coefficient: i64,
}

/// A factor that does not expand further.
#[derive(Clone)]
pub(crate) enum Atom {
    Named(Arc<str>),
    Anonymous(u64),
    /// Rounds toward negative infinity.
    Quotient(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    Map(Function, Dim),
    /// A sum left in brackets because multiplying it out would give too many terms.
    Group(Dim),
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    /// Set if this is `floor(size * factor)`, which unlike a closure can be exported.
    pub(crate) factor: Option<f64>,
    identity: (TypeId, u64),
    run: Arc<dyn Fn(usize) -> usize + Send + Sync>,
}

impl Function {
    pub(super) fn new(
        name: &str,
        identity: (TypeId, u64),
        run: Arc<dyn Fn(usize) -> usize + Send + Sync>,
    ) -> Self {
        Self { name: name.into(), factor: None, identity, run }
    }

    pub(super) fn times(factor: f64) -> Self {
        let run = Arc::new(move |size: usize| (size as f64 * factor) as usize);
        let identity = (TypeId::of::<f64>(), factor.to_bits());
        Self { factor: Some(factor), ..Self::new(&format!("times {factor}"), identity, run) }
    }
}

impl Atom {
    fn is_never_negative(&self) -> bool {
        match self {
            Self::Named(_) | Self::Anonymous(_) | Self::Map(..) => true,
            Self::Quotient(a, b) | Self::Min(a, b) => a.is_never_negative() && b.is_never_negative(),
            Self::Max(a, b) => a.is_never_negative() || b.is_never_negative(),
            Self::Group(sum) => sum.is_never_negative(),
        }
    }

    /// Orders by content, not address, so a formula prints the same in every run.
    fn key(&self) -> impl Ord + Hash + '_ {
        match self {
            Self::Named(name) => (0, &**name, None, None, None),
            Self::Anonymous(id) => (1, "", Some(Size::Anonymous(*id)), None, None),
            Self::Quotient(a, b) => (2, "", Some(a.0), Some(b.0), None),
            Self::Min(a, b) => (3, "", Some(a.0), Some(b.0), None),
            Self::Max(a, b) => (4, "", Some(a.0), Some(b.0), None),
            Self::Map(function, a) => (5, &*function.name, Some(a.0), None, Some(function.identity)),
            Self::Group(a) => (6, "", Some(a.0), None, None),
        }
    }
}

impl PartialEq for Atom {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Atom {}

impl Hash for Atom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Ord for Atom {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Expression {}

impl Hash for Expression {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Ord for Size {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |size: &Self| match *size {
            Self::Known(value) => (0, i128::from(value)),
            Self::Wildcard => (1, 0),
            Self::Anonymous(id) => (2, id.into()),
            Self::Formula(..) => (3, 0),
            Self::Invalid(fault) => (4, fault as i128),
        };
        match (self, other) {
            (Self::Formula(..), Self::Formula(..)) if self != other => {
                Dim(*self).terms().cmp(&Dim(*other).terms())
            }
            _ => key(self).cmp(&key(other)),
        }
    }
}

impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Numbered for Dim {
    fn each_id(&mut self, visit: &mut dyn FnMut(&mut u64)) {
        match &mut self.0 {
            Size::Anonymous(id) => visit(id),
            Size::Formula(lowest, _) => lowest.each_id(visit),
            Size::Known(_) | Size::Wildcard | Size::Invalid(_) => {}
        }
    }
}

impl Numbered for Vec<Term> {
    fn each_id(&mut self, visit: &mut dyn FnMut(&mut u64)) {
        for atom in self.iter_mut().flat_map(|term| &mut term.factors) {
            match atom {
                Atom::Named(_) => {}
                Atom::Anonymous(id) => visit(id),
                Atom::Map(_, a) | Atom::Group(a) => a.each_id(visit),
                Atom::Quotient(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.each_id(visit);
                    b.each_id(visit);
                }
            }
        }
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Self::from_sorted(vec![Term { factors: vec![atom], coefficient: 1 }])
    }
}

impl Dim {
    /// The terms whose sum this is. Zero has none, and neither has an invalid size.
    pub(crate) fn terms(self) -> Cow<'static, [Term]> {
        let term = |factors, coefficient| Cow::Owned(vec![Term { factors, coefficient }]);
        match self.0 {
            Size::Known(0) | Size::Invalid(_) => Cow::Borrowed(&[]),
            Size::Known(value) => term(vec![], value),
            Size::Wildcard => term(vec![], -1),
            Size::Anonymous(id) => term(vec![Atom::Anonymous(id)], 1),
            Size::Formula(lowest, formula) if lowest.is_shift() => {
                Cow::Owned(lowest.restore(formula.terms.clone()))
            }
            Size::Formula(_, formula) => Cow::Borrowed(&formula.terms),
        }
    }

    /// The sum of terms that are sorted, unlike and not zero.
    pub(super) fn from_sorted(mut terms: Vec<Term>) -> Self {
        static STORED: LazyLock<Mutex<HashMap<&[Term], &Expression>>> = LazyLock::new(Mutex::default);
        match &terms[..] {
            [] => return Self(Size::Known(0)),
            [Term { factors, coefficient }] => match (&factors[..], coefficient) {
                ([], _) => return Self(Size::Known(*coefficient)),
                ([Atom::Anonymous(id)], 1) => return Self(Size::Anonymous(*id)),
                _ => {}
            },
            _ => {}
        }
        let lowest = Lowest::take_from(&mut terms);
        let mut stored = STORED.lock();
        let formula = stored.get(&terms[..]).copied().unwrap_or_else(|| {
            let never_negative =
                |term: &Term| term.coefficient >= 0 && term.factors.iter().all(Atom::is_never_negative);
            let is_never_negative = terms.iter().all(never_negative);
            let formula: &'static Expression = Box::leak(Box::new(Expression { terms, is_never_negative }));
            stored.insert(&formula.terms, formula);
            formula
        });
        Self(Size::Formula(lowest, formula))
    }

    /// The unknown size that this is, if it is nothing more.
    pub(crate) fn as_symbol(self) -> Option<Atom> {
        match &*self.terms() {
            [Term { factors, coefficient: 1 }] => match &factors[..] {
                [symbol @ (Atom::Named(_) | Atom::Anonymous(_))] => Some(symbol.clone()),
                _ => None,
            },
            _ => None,
        }
    }
}

pub(super) fn floor_div(a: i128, b: i128) -> Result<i128, Fault> {
    let quotient = a.checked_div(b).ok_or(if b == 0 { Fault::DivisionByZero } else { Fault::Overflow })?;
    Ok(quotient - i128::from(a % b != 0 && (a < 0) != (b < 0)))
}

/// The value of `dim`, which may be negative.
pub(super) fn evaluate(dim: Dim, bindings: &Bindings) -> Result<i64> {
    let mut evaluator = Evaluator { whole: dim, bindings, done: HashMap::new() };
    i64::try_from(evaluator.sum(dim)?).map_err(|_| evaluator.fault(Fault::Overflow))
}

/// Works in 128 bits, since multiplying out can make a term larger than the value it stands in.
struct Evaluator<'a> {
    whole: Dim,
    bindings: &'a Bindings,
    /// Formulas share their parts, and visiting each anew could take exponential time.
    done: HashMap<Size, i128>,
}

impl Evaluator<'_> {
    fn fault(&self, fault: Fault) -> Error {
        err!(Shape, "the size `{}` cannot be computed because of {}", self.whole, fault.describe())
    }

    fn sum(&mut self, dim: Dim) -> Result<i128> {
        if let Size::Invalid(fault) = dim.0 {
            return Err(self.fault(fault));
        }
        if let Some(value) = dim.constant().map(i128::from).or_else(|| self.done.get(&dim.0).copied()) {
            return Ok(value);
        }
        let mut sum = 0_i128;
        for term in dim.terms().iter() {
            let mut product = i128::from(term.coefficient);
            for factor in &term.factors {
                product =
                    product.checked_mul(self.atom(factor)?).ok_or_else(|| self.fault(Fault::Overflow))?;
            }
            sum = sum.checked_add(product).ok_or_else(|| self.fault(Fault::Overflow))?;
        }
        self.done.insert(dim.0, sum);
        Ok(sum)
    }

    fn atom(&mut self, atom: &Atom) -> Result<i128> {
        Ok(match atom {
            Atom::Named(_) | Atom::Anonymous(_) => {
                let unbound = || {
                    err!(Symbolic, "the size `{}` needs a value for `{atom}`, which is not bound", self.whole)
                };
                self.bindings.value(atom).ok_or_else(unbound)? as i128
            }
            Atom::Quotient(a, b) => {
                floor_div(self.sum(*a)?, self.sum(*b)?).map_err(|fault| self.fault(fault))?
            }
            Atom::Min(a, b) => self.sum(*a)?.min(self.sum(*b)?),
            Atom::Max(a, b) => self.sum(*a)?.max(self.sum(*b)?),
            Atom::Map(function, argument) => {
                let argument = self.sum(*argument)?;
                let fault = if argument < 0 { Fault::Negative } else { Fault::Overflow };
                (function.run)(usize::try_from(argument).map_err(|_| self.fault(fault))?) as i128
            }
            Atom::Group(sum) => self.sum(*sum)?,
        })
    }
}
