//! The size of one axis.

use std::any::TypeId;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::compared::WAS_UNANSWERED;
use super::compared::are_equal;
use super::expression::{self, Atom, Expression, Function};
use super::numbering::Lowest;
use super::{Bindings, simplify};
use crate::error::{Result, bail, err};
use crate::line::Line;

/// The size of one axis: a known number, or a formula over unknown sizes.
///
/// Known sizes are computed at once. Formulas are simplified, so equal sizes compare equal, and are
/// evaluated only by [`get_dynamic`](Self::get_dynamic). Division rounds down. Arithmetic never
/// panics: an overflow, a division by zero or a negative result is an error when the size is used.
///
/// ```
/// # use layers_core::prelude::*;
/// let h = Dim::from("h");
/// assert_eq!((h + 2 - 3) / 1 + 1, h);
/// assert_eq!((h / 2 / 2).get_dynamic(&Bindings::new().with("h", 30)?)?, 7);
/// # Ok::<(), Error>(())
/// ```
///
/// Each distinct formula is kept for the life of the process.
#[derive(Clone, Copy, Eq)]
pub struct Dim(pub(super) Size);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Size {
    /// May be negative on the way to a result, as `h - 3` is in `h - 3 + 5`.
    Known(i64),
    /// A literal `-1`, which `reshape` fills in. A computed `-1` is a mistake, and stays `Known`.
    Wildcard,
    /// Inline, so that `shape![_]` in a loop keeps nothing.
    Anonymous(u64),
    Formula(Lowest, &'static Expression),
    Invalid(Fault),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Fault {
    Overflow,
    DivisionByZero,
    Negative,
}

impl Fault {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Overflow => "an overflow",
            Self::DivisionByZero => "a division by zero",
            Self::Negative => "a negative size",
        }
    }
}

fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[located]
impl Dim {
    /// An anonymous unknown size, different from every other: the `_` of [`shape!`](crate::shape!).
    pub fn unknown() -> Self {
        Self(Size::Anonymous(fresh_id()))
    }

    /// The size, if it is known without data. A `forward` that gets `None` is neither compiled nor exported, since a real
    /// call may compute something else.
    #[track_caller]
    #[inline]
    pub fn get_static(self) -> Option<usize> {
        let size = self.constant().and_then(|size| usize::try_from(size).ok());
        if size.is_none() && Line::is_called_directly() {
            WAS_UNANSWERED.replace(true);
        }
        size
    }

    /// The size, given values for the unknown sizes that it mentions.
    pub fn get_dynamic(self, bindings: &Bindings) -> Result<usize> {
        let size = expression::evaluate(self, bindings)?;
        usize::try_from(size)
            .map_err(|_| err!(Shape, "`{self}` comes to {size}, but a size cannot be negative"))
    }

    /// The size, or an error if it is unknown: for sizes that must be numbers, such as a head's width.
    pub fn size(self) -> Result<usize> {
        self.validate()?;
        self.get_static()
            .ok_or_else(|| err!(Symbolic, "the size `{self}` is unknown, but a number is needed here"))
    }

    /// Division that rounds up.
    #[must_use]
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        if divisor.is_never_negative() {
            self.ceiling_by_positive(divisor)
        } else {
            Self::from(0) - (Self::from(0) - self) / divisor
        }
    }

    fn ceiling_by_positive(self, divisor: Self) -> Self {
        match (self.constant(), divisor.constant()) {
            // The general formula could overflow where the result does not.
            (Some(a), Some(b)) if b > 0 => Self::from(a.div_euclid(b)) + i32::from(a % b != 0),
            _ => (self + divisor - 1) / divisor,
        }
    }

    /// The smaller of two sizes.
    #[must_use]
    pub fn min(self, other: impl Into<Self>) -> Self {
        simplify::extreme(self, other.into(), false)
    }

    /// The larger of two sizes.
    #[must_use]
    pub fn max(self, other: impl Into<Self>) -> Self {
        simplify::extreme(self, other.into(), true)
    }

    /// Any other function of a size, shown as `name(size)`. It runs once the size is known.
    #[must_use]
    pub fn map<F>(self, name: &str, function: F) -> Self
    where
        F: Fn(usize) -> usize + Send + Sync + 'static,
    {
        match (self.0, self.constant()) {
            (Size::Invalid(_), _) => self,
            (_, Some(size)) => {
                usize::try_from(size).map_or(Fault::Negative.into(), |size| function(size).into())
            }
            _ => {
                // Two values of one closure type differ only if they capture something.
                let instance = if size_of::<F>() == 0 { 0 } else { fresh_id() };
                let function = Function::new(name, (TypeId::of::<F>(), instance), Arc::new(function));
                Atom::Map(function, self).into()
            }
        }
    }

    /// `floor(size * factor)`, computed in `f64`.
    pub(crate) fn times(self, factor: f64) -> Self {
        if matches!(self.0, Size::Invalid(_)) || self.constant().is_some() {
            return self.map("times", move |size| (size as f64 * factor) as usize);
        }
        Atom::Map(Function::times(factor), self).into()
    }

    /// The unknown size and its factor, if this is a multiple of one plus a number.
    pub(super) fn as_linear(self) -> Option<(Atom, i64)> {
        let terms = self.terms();
        let mut unknown = terms.iter().filter(|term| !term.factors.is_empty());
        let (Some(term), None) = (unknown.next(), unknown.next()) else { return None };
        let [factor] = &term.factors[..] else { return None };
        Self::from(factor.clone()).as_symbol().map(|_| (factor.clone(), term.coefficient))
    }

    /// Its value, which may be negative.
    pub(crate) fn evaluate(self, bindings: &Bindings) -> Result<i64> {
        expression::evaluate(self, bindings)
    }

    /// Fails unless this can be the size of an axis.
    pub(crate) fn validate(self) -> Result<()> {
        match (self.0, self.constant()) {
            (Size::Invalid(fault), _) => bail!(Shape, "a size was computed with {}", fault.describe()),
            (_, Some(size)) if size < 0 => bail!(Shape, "a size cannot be negative, but got {size}"),
            (_, Some(size)) if usize::try_from(size).is_err() => {
                bail!(Memory, "{size} elements are more than a 32-bit machine can count")
            }
            _ => Ok(()),
        }
    }

    /// Whether both are one number or formula. Unlike `==` this assumes nothing, so `false` means "cannot tell".
    pub(crate) fn is(self, other: impl Into<Self>) -> bool {
        self.0 == other.into().0
    }

    pub(crate) fn is_wildcard(self) -> bool {
        self.0 == Size::Wildcard
    }

    /// The value if it is known, negative or not.
    pub(crate) fn constant(self) -> Option<i64> {
        match self.0 {
            Size::Known(value) => Some(value),
            Size::Wildcard => Some(-1),
            _ => None,
        }
    }

    /// Whether this is at least zero under every binding. `false` may mean "cannot tell".
    pub(crate) fn is_never_negative(self) -> bool {
        match self.0 {
            Size::Invalid(_) | Size::Wildcard => false,
            Size::Known(value) => value >= 0,
            Size::Anonymous(_) => true,
            Size::Formula(_, formula) => formula.is_never_negative,
        }
    }
}

impl From<Fault> for Dim {
    fn from(fault: Fault) -> Self {
        Self(Size::Invalid(fault))
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or(Fault::Overflow.into(), |size| Self(Size::Known(size)))
    }
}

impl From<i64> for Dim {
    fn from(size: i64) -> Self {
        Self(if size == -1 { Size::Wildcard } else { Size::Known(size) })
    }
}

impl From<isize> for Dim {
    fn from(size: isize) -> Self {
        (size as i64).into()
    }
}

/// An integer literal with no other clue to its type is an `i32`.
impl From<i32> for Dim {
    fn from(size: i32) -> Self {
        i64::from(size).into()
    }
}

/// The unknown size of this name. Sizes of one name are equal.
impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        if name == "_" { Self::unknown() } else { Atom::Named(name.into()).into() }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                simplify::$method(self, other.into())
            }
        }

        impl $trait<Dim> for usize {
            type Output = Dim;
            fn $method(self, other: Dim) -> Dim {
                simplify::$method(self.into(), other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

/// An unknown size equals only the same formula. Where data could give the other answer, a summary lists the
/// difference as a [`Condition`](super::Condition), and an exported graph checks it.
impl PartialEq for Dim {
    fn eq(&self, other: &Self) -> bool {
        are_equal(&[*self], &[*other])
    }
}

/// An unknown size equals no number, on the same condition.
impl PartialEq<usize> for Dim {
    fn eq(&self, size: &usize) -> bool {
        *self == Self::from(*size)
    }
}

impl Hash for Dim {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Size::Known(size) => size.fmt(f),
            Size::Wildcard => f.pad("-1"),
            Size::Anonymous(_) => f.pad("_"),
            Size::Formula(..) => f.pad(&super::text::formula(*self, 0)),
            Size::Invalid(fault) => f.pad(&format!("<{}>", fault.describe())),
        }
    }
}

/// A number if the size is known, and otherwise its formula as text.
impl serde::Serialize for Dim {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.constant() {
            Some(size) => serializer.serialize_i64(size),
            None => serializer.collect_str(self),
        }
    }
}

/// Reads a number or a name. Any other formula is an error.
impl<'de> serde::Deserialize<'de> for Dim {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "a size: a number or a name")]
        enum Written {
            Number(i64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(size) => Ok(size.into()),
            Written::Text(name) if name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                Ok(name.as_str().into())
            }
            Written::Text(text) => Err(serde::de::Error::custom(format!(
                "the size `{text}` is a formula, which cannot be stored"
            ))),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
