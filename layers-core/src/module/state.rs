//! [`Field`] for the state that a cell holds: weights, modes, random streams and recorded arguments.

use super::copy::Copier;
use super::field::{Field, Kind, View};
use super::init_args::{Argument, Flow, Text};
use super::node::{Node, NodeId};
use super::rebuild::Builder;
use super::{Buffer, InitArgs, Mode, Module, Param};
use crate::error::Result;
use crate::tensor::RandomStream;

#[diagnostic::do_not_recommend]
impl Field for Param {
    fn field_view(&self) -> View<'_> {
        View::Param(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self { slot: copier.slot(&self.slot), mode: self.mode.field_copy(copier) }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Param { weight, training } => Self::checked(builder.slot(weight)?, Mode::loaded(training))
                .map_err(|error| builder.error(error)),
            other => Err(builder.mismatch("a parameter", &other)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Field for Buffer {
    fn field_view(&self) -> View<'_> {
        View::Buffer(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self { slot: copier.slot(&self.slot) }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Buffer(weight) => Ok(Self { slot: builder.slot(weight)? }),
            other => Err(builder.mismatch("a buffer", &other)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Module for Param {}

#[diagnostic::do_not_recommend]
impl Module for Buffer {}

#[diagnostic::do_not_recommend]
impl Field for Mode {
    fn field_view(&self) -> View<'_> {
        View::Mode(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        if copier.is_independent() { self.duplicate() } else { self.share() }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Mode { training } => Ok(Self::loaded(training)),
            other => Err(builder.mismatch("a mode", &other)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Field for RandomStream {
    fn field_view(&self) -> View<'_> {
        View::Stream(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        copier.stream(self)
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        builder.stream(node)
    }
}

#[diagnostic::do_not_recommend]
impl Field for InitArgs {
    fn field_view(&self) -> View<'_> {
        View::InitArgs(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, _: &mut Copier) -> Self {
        self.clone()
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::InitArgs(arguments) => {
                let flow = builder.may_hold_secrets().then_some(Flow::UNKNOWN);
                let argument = |(name, text)| Argument {
                    name,
                    text: Text::of_value(text),
                    flow,
                    was_secret: false.into(),
                };
                Ok(Self(arguments.map(|all| all.into_iter().map(argument).collect())))
            }
            other => Err(builder.mismatch("recorded arguments", &other)),
        }
    }
}
