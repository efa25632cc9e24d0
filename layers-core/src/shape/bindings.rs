//! Values for unknown sizes.

use std::collections::BTreeMap;
use std::fmt;

use super::{Atom, Dim};
use crate::error::{Result, bail};

/// Values for unknown sizes, from [`Shape::bind`](super::Shape::bind) or given one by one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bindings(BTreeMap<Atom, usize>);

#[located]
impl Bindings {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value for a named or anonymous size. A second, different value is an error.
    pub fn with(mut self, unknown: impl Into<Dim>, size: usize) -> Result<Self> {
        let unknown = unknown.into();
        let Some(symbol) = unknown.as_symbol() else {
            bail!(Shape, "only a plain unknown size can be bound, and `{unknown}` is not one");
        };
        self.insert(symbol, size)?;
        Ok(self)
    }

    /// The values of both, as for a model with two inputs. A size on which they differ is an error.
    pub fn merge(mut self, other: &Self) -> Result<Self> {
        other.0.iter().try_for_each(|(symbol, size)| self.insert(symbol.clone(), *size))?;
        Ok(self)
    }

    pub(super) fn insert(&mut self, symbol: Atom, size: usize) -> Result<()> {
        match self.value(&symbol) {
            Some(bound) if bound != size => bail!(Shape, "`{symbol}` cannot be both {bound} and {size}"),
            _ => self.0.insert(symbol, size),
        };
        Ok(())
    }

    pub(super) fn value(&self, symbol: &Atom) -> Option<usize> {
        self.0.get(symbol).copied()
    }
}

impl fmt::Debug for Bindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(symbol, size)| (Dim::from(symbol.clone()), size))).finish()
    }
}
