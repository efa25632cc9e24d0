//! The parts of a parameter whose values a [`Rule`] computes.
//!
//! The parts lie beside the parameter in its cell, as far as paths go, and every walk meets them right after it.

use std::sync::OnceLock;

use super::copy::Copier;
use super::field::Field;
use super::history::Source;
use super::mode::State;
use super::node::{DerivedNode, NodeId};
use super::param::Derived;
use super::rebuild::Builder;
use super::rule::Rule;
use super::{Buffer, Mode, Param, Slot};
use crate::error::Result;
use crate::tensor::Tensor;

impl Param {
    pub(crate) fn rule(&self) -> Option<Rule> {
        self.derived.as_ref().map(|it| it.rule)
    }

    /// LoRA's `A` and `B`.
    pub(crate) fn factors(&self) -> Option<&[Self; 2]> {
        self.derived.as_ref()?.params[..].try_into().ok()
    }

    /// The same for handles that give the same values.
    pub(crate) fn identity(&self) -> (u64, Option<u64>) {
        let first = |it: &Derived| {
            it.params.first().map(Self::slot).or(it.buffers.first().map(Buffer::slot)).map(Slot::id)
        };
        (self.slot.id(), self.derived.as_deref().and_then(first))
    }

    /// A handle to the same weight, without any rule.
    pub(crate) fn underived(&self) -> Self {
        Self { derived: None, ..self.field_copy(&mut Copier::new(false)) }
    }

    /// A handle that gives the values as they are stored.
    pub(super) fn stored(&self) -> &Self {
        let bypassed = || {
            let mut handle = self.field_copy(&mut Copier::new(false));
            handle.derived.iter_mut().for_each(|it| it.is_bypassed = true);
            handle
        };
        self.derived.as_ref().map_or(self, |it| it.stored.get_or_init(bypassed))
    }

    /// How many of the [`handles`](Self::handles) to its weight this accounts for.
    pub(crate) fn own_handles(&self) -> usize {
        1 + usize::from(self.derived.as_ref().is_some_and(|it| it.stored.get().is_some()))
    }

    /// Each with its path, for a parameter at `path`.
    pub(crate) fn parts(&self, path: &str) -> Vec<(String, &dyn Field)> {
        let Some(Derived { rule, params, buffers, modes, .. }) = self.derived.as_deref() else {
            return Vec::new();
        };
        let (params, buffers) = (params.iter().map(|it| it as _), buffers.iter().map(|it| it as _));
        rule.paths(path).zip(params.chain(buffers).chain(modes.iter().map(|it| it as _))).collect()
    }

    pub(super) fn parts_mut(&mut self, path: &str) -> Vec<(String, &mut dyn Field)> {
        let Some(Derived { rule, params, buffers, modes, .. }) = self.derived.as_deref_mut() else {
            return Vec::new();
        };
        let (params, buffers) = (params.iter_mut().map(|it| it as _), buffers.iter_mut().map(|it| it as _));
        rule.paths(path).zip(params.chain(buffers).chain(modes.iter_mut().map(|it| it as _))).collect()
    }

    /// A handle to the same weight, under `rule`. The parts get its dtype, device and mode.
    pub(crate) fn derived(&self, rule: Rule, params: Vec<Self>, buffers: Vec<Buffer>) -> Result<Self> {
        let modes = Vec::from_iter(rule.names()[2].iter().map(|_| Mode::default()));
        for slot in params.iter().map(Self::slot).chain(buffers.iter().map(Buffer::slot)) {
            slot.convert((self.dtype(), self.device()))?;
        }
        params.iter().map(|it| &it.mode).chain(&modes).for_each(|it| it.set(self.mode.state()));
        let derived = Some(Box::new(Derived {
            rule,
            params,
            buffers,
            modes,
            is_bypassed: false,
            stored: OnceLock::new(),
        }));
        Ok(Self { derived, ..self.underived() })
    }

    /// A plain parameter of the values that this gives in evaluation.
    pub(crate) fn merged(&self) -> Result<Self> {
        let mut values = self.slot.values()?;
        if let Some(Derived { rule, params, buffers, .. }) = self.derived.as_deref() {
            let params: Vec<_> = params.iter().map(|it| it.slot().values()).collect::<Result<_>>()?;
            let buffers: Vec<_> = buffers.iter().map(|it| it.slot().values()).collect::<Result<_>>()?;
            values = rule.apply(values, &params, &buffers, false)?.0;
        }
        let slot = Slot::filled(&Tensor::from_raw(values.raw("merging")?), self.slot.init())?;
        slot.set_frozen(self.is_frozen());
        *slot.history() = self.slot.history().clone();
        slot.set_altered(true);
        Self::checked(slot, Mode::default())
    }

    pub(crate) fn part_slots(&self) -> impl Iterator<Item = &Slot> {
        let parts = self.derived.iter();
        parts.flat_map(|it| it.params.iter().map(Self::slot).chain(it.buffers.iter().map(Buffer::slot)))
    }

    /// Fits the parts of a norm to values that were drawn or loaded without them.
    pub(crate) fn restart_norm(&self) {
        let Some(rule) = self.rule().filter(|it| !it.is_lora()) else { return };
        // What keeps the values from being drawn does so again at their next use, which can report it.
        let start = self.slot.values().and_then(|own| rule.start(&own));
        let start = start.unwrap_or_default();
        self.part_slots().zip(&start).for_each(|(slot, values)| _ = slot.set(values));
        if let (Rule::WeightNorm, [lengths]) = (rule, &start[..]) {
            _ = self.direct_empty_rows(lengths);
        }
    }

    /// Weight norm would divide a row of zeros by zero. With its length of 0, any direction gives the same weight.
    fn direct_empty_rows(&self, lengths: &Tensor) -> Result<()> {
        let is_empty = lengths.eq(0)?;
        if !is_empty.any(..)?.item::<bool>()? {
            return Ok(());
        }
        let own = self.slot.values()?;
        self.slot.set(&is_empty.where_cond(&Tensor::randn(own.shape())?.like(&own)?, &own)?)
    }

    /// Puts its norm in evaluation.
    pub(crate) fn rest_norm(&self) {
        self.derived.iter().flat_map(|it| &it.modes).for_each(|mode| mode.set(State::Evaluation));
    }

    /// Whether it has LoRA that was never trained, set or loaded, and so adds nothing.
    pub(crate) fn has_new_lora(&self) -> bool {
        self.factors().is_some_and(|[_, up]| up.slot().history().source == Source::New)
    }

    /// How many parameters have this one's weight, in any model.
    pub(crate) fn handles(&self) -> usize {
        std::sync::Arc::strong_count(&self.slot)
    }

    /// Becomes a handle to the weight and the parts of `other`.
    pub(crate) fn stand_for(&mut self, other: &Self) {
        let Self { slot, derived, .. } = other.field_copy(&mut Copier::new(false));
        (self.slot, self.derived) = (slot, derived);
    }
}

impl Derived {
    pub(super) fn copy(&self, copier: &mut Copier) -> Self {
        let (params, buffers) = (self.params.field_copy(copier), self.buffers.field_copy(copier));
        Self {
            rule: self.rule,
            params,
            buffers,
            modes: self.modes.field_copy(copier),
            is_bypassed: false,
            stored: OnceLock::new(),
        }
    }

    pub(super) fn build(DerivedNode { rule, parts }: DerivedNode, builder: &mut Builder<'_>) -> Result<Self> {
        fn built<T: Field>(nodes: &[NodeId], builder: &mut Builder<'_>) -> Result<Vec<T>> {
            let is_plain = nodes.iter().all(|&node| !builder.is_derived(node));
            let built = is_plain.then(|| nodes.iter().map(|&node| T::field_build(node, builder)).collect());
            built.unwrap_or_else(|| Err(builder.error("it is corrupt: a part of a weight has parts")))
        }
        let [params, buffers, modes] = rule.names().map(<[_]>::len);
        if parts.len() != params + buffers + modes {
            return Err(builder.error("it is corrupt: a weight lacks its parts"));
        }
        let (params, rest) = parts.split_at(params);
        let (buffers, modes) = rest.split_at(buffers);
        Ok(Self {
            rule,
            params: built(params, builder)?,
            buffers: built(buffers, builder)?,
            modes: built(modes, builder)?,
            is_bypassed: false,
            stored: OnceLock::new(),
        })
    }
}
