//! Checks on sizes that only data can settle.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::dim::Size;
use super::expression::{self, Atom, Term};
use super::numbering::{Lowest, Numbered};
use super::{Bindings, Dim};
use crate::error::Result;

/// What a symbolic call assumed of its unknown sizes, such as `64 * (h / 4) * (w / 4) == 3136` or `n != m`.
///
/// | in `forward` | assumed |
/// |---|---|
/// | an operation's own check, as of `Linear::new(4, 2)` on `[n, width]` | `width == 4` |
/// | `[n] + [m]`, since broadcasting never takes an unknown size to be 1 | `n == m` |
/// | `x.dim(1)? == 1` for `[n, t]`, which is false: an unknown size equals only the same formula | `t != 1` |
/// | `a.shape() == b.shape()` for `[n, h]` and `[m, w]`, which is false | `n != m or h != w` |
///
/// To order sizes, or to look one up in a map, take its number with `size()?`, which is an error for an unknown one.
#[derive(Clone, Copy)]
pub struct Condition {
    left: Dim,
    relation: Relation,
    right: Dim,
    /// Another that may hold instead, as when two shapes were taken to differ on some axis.
    or: Option<(Lowest, &'static Self)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    Unequal,
    AtLeast,
}

#[located]
impl Condition {
    pub(crate) fn equal(left: impl Into<Dim>, right: impl Into<Dim>) -> Self {
        Self { left: left.into(), relation: Relation::Equal, right: right.into(), or: None }
    }

    pub(crate) fn unequal(left: impl Into<Dim>, right: impl Into<Dim>) -> Self {
        Self { relation: Relation::Unequal, ..Self::equal(left, right) }
    }

    pub(crate) fn at_least(left: impl Into<Dim>, right: impl Into<Dim>) -> Self {
        Self { relation: Relation::AtLeast, ..Self::equal(left, right) }
    }

    /// That one of these plain conditions holds. All but the first are stored as formulas are, to stay `Copy`.
    pub(super) fn any(conditions: &[Self]) -> Option<Self> {
        static STORED: LazyLock<Mutex<HashSet<&Condition>>> = LazyLock::new(Mutex::default);
        conditions.iter().copied().rev().reduce(|mut rest, first| {
            let lowest = Lowest::take_from(&mut rest);
            let mut stored = STORED.lock();
            let rest = stored.get(&rest).copied().unwrap_or_else(|| Box::leak(Box::new(rest)));
            stored.insert(rest);
            Self { or: Some((lowest, rest)), ..first }
        })
    }

    fn or(&self) -> Option<Self> {
        self.or.map(|(lowest, other)| lowest.restore(*other))
    }

    /// The comparisons of which one must hold.
    pub(crate) fn alternatives(&self) -> impl Iterator<Item = (Dim, Relation, Dim)> {
        std::iter::successors(Some(*self), Self::or).map(|it| (it.left, it.relation, it.right))
    }

    /// Whether it holds for these values of the unknown sizes.
    pub fn holds(&self, bindings: &Bindings) -> Result<bool> {
        let (left, right) =
            (expression::evaluate(self.left, bindings)?, expression::evaluate(self.right, bindings)?);
        let holds = match self.relation {
            Relation::Equal => left == right,
            Relation::Unequal => left != right,
            Relation::AtLeast => left >= right,
        };
        self.or().filter(|_| !holds).map_or(Ok(holds), |other| other.holds(bindings))
    }

    /// The same condition with a number on the right and no division that can be undone: `h / 2 - 1 >= 1` is `h >= 4`.
    pub(crate) fn simplified(self) -> Self {
        if self.relation != Relation::AtLeast {
            return self;
        }
        let excess = self.left - self.right;
        let offset =
            excess.terms().first().filter(|term| term.factors.is_empty()).map_or(0, |term| term.coefficient);
        let (left, right) = (excess - offset, 0 - Dim::from(offset));
        match &*left.terms() {
            [Term { factors, coefficient: 1 }] => match factors[..] {
                [Atom::Quotient(dividend, divisor)] if divisor.constant().is_some() => {
                    Self::at_least(dividend, right * divisor).simplified()
                }
                _ => Self::at_least(left, right),
            },
            _ => self,
        }
    }

    /// Whether `other` plainly holds wherever this does.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        let (own, theirs) = (self.left - self.right, other.left - other.right);
        match (self.relation, other.relation) {
            _ if self.or.is_some() => self == other,
            (Relation::Equal | Relation::AtLeast, Relation::AtLeast) => (theirs - own).is_never_negative(),
            (Relation::Equal | Relation::AtLeast, Relation::Unequal) => {
                (theirs - own - 1).is_never_negative()
            }
            (a, b) => a == b && (own.is(theirs) || (own + theirs).is(0)),
        }
    }

    /// Whether this asks for a difference where `others` ask for none.
    pub(crate) fn is_contradicted_by(&self, others: &[Self]) -> bool {
        self.alternatives().all(|(left, relation, right)| {
            relation == Relation::Unequal && others.iter().any(|it| it.implies(&Self::equal(left, right)))
        })
    }

    /// The answer of a plain condition, if it is the same under every binding.
    pub(crate) fn decide(&self) -> Option<bool> {
        let excess = self.left - self.right;
        let always_short = || (0 - excess - 1).is_never_negative();
        match self.relation {
            Relation::Unequal => Self::equal(self.left, self.right).decide().map(|equal| !equal),
            _ if excess.constant().is_none() && excess.validate().is_err() => Some(false),
            Relation::Equal if excess.is(0) => Some(true),
            Relation::Equal => ((excess - 1).is_never_negative() || always_short() || is_never_whole(excess))
                .then_some(false),
            Relation::AtLeast if excess.is_never_negative() => Some(true),
            Relation::AtLeast => always_short().then_some(false),
        }
    }

    fn key(&self) -> (Size, Relation, Size, Option<(Lowest, &'static Self)>) {
        (self.left.0, self.relation, self.right.0, self.or)
    }
}

/// Whether `excess == 0` has no solution in integers, as `2 * n == 7` has none.
fn is_never_whole(excess: Dim) -> bool {
    match &*excess.terms() {
        [constant, unknown] if constant.factors.is_empty() => {
            constant.coefficient.checked_rem(unknown.coefficient).is_some_and(|rest| rest != 0)
        }
        _ => false,
    }
}

impl Numbered for Condition {
    fn each_id(&mut self, visit: &mut dyn FnMut(&mut u64)) {
        self.left.each_id(visit);
        self.right.each_id(visit);
        self.or.iter_mut().for_each(|(lowest, _)| lowest.each_id(visit));
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.relation {
            Relation::Equal => "==",
            Relation::Unequal => "!=",
            Relation::AtLeast => ">=",
        };
        write!(f, "{} {relation} {}", self.left, self.right)?;
        self.or().map_or(Ok(()), |other| write!(f, " or {other}"))
    }
}

/// As text.
impl serde::Serialize for Condition {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
