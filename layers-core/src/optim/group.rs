//! Options for some of a model's parameters.

use std::collections::HashSet;

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::module::Pattern;
use crate::module::walk::Weight;

/// Another learning rate or weight decay for the parameters at or below a pattern.
///
/// In a pattern, `*` stands for any text within one part of a path, and `**` for any number of parts:
/// `backbone`, `**.bias`, `blocks.*.norm*`. One that matches no parameter is an error. Where groups
/// overlap, each option comes from the last group that sets it, so a narrow group goes after a broad one.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct ParamGroup {
    pub(super) pattern: String,
    pub(super) lr: Option<f64>,
    pub(super) weight_decay: Option<f64>,
}

impl ParamGroup {
    /// A group that has the optimizer's options until it is given its own.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), lr: None, weight_decay: None }
    }

    /// The group's learning rate, to which the optimizer's schedule applies.
    pub fn lr(self, lr: f64) -> Self {
        Self { lr: Some(lr), ..self }
    }

    /// The group's weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// The ids of its parameters.
    pub(super) fn members(&self, parameters: &[Weight<'_>]) -> Result<HashSet<u64>> {
        let pattern = Pattern::new(&self.pattern);
        let members: HashSet<_> =
            parameters.iter().filter(|it| it.is_meant_by(&pattern)).map(|it| it.slot.id()).collect();
        if members.is_empty() {
            let paths = parameters.iter().map(|it| it.path.as_str());
            return Err(pattern.unmatched("parameter", paths).context("a parameter group"));
        }
        Ok(members)
    }
}

/// Refuses a group whose options a later and broader one replaces on all its parameters.
pub(super) fn require_effect(groups: &[ParamGroup], parameters: &[Weight<'_>]) -> Result<()> {
    let members = groups.iter().map(|it| it.members(parameters)).collect::<Result<Vec<_>>>()?;
    for (at, (group, own)) in groups.iter().zip(&members).enumerate() {
        for (later, others) in groups.iter().zip(&members).skip(at + 1) {
            let options = [(group.lr, later.lr), (group.weight_decay, later.weight_decay)];
            let is_replaced = options.iter().all(|(own, other)| own.is_none() || other.is_some())
                && options.iter().any(|(own, other)| own.is_some() && own != other);
            ensure!(
                !(is_replaced && own.len() < others.len() && own.is_subset(others)),
                Value,
                "the later group `{}` would replace the options of `{}` on all its parameters; give the broader group first",
                later.pattern,
                group.pattern
            );
        }
    }
    Ok(())
}
