//! [`Field`] for the state that a cell holds: weights, lazy sizes, modes, random streams and recorded arguments.

use super::copy::Copier;
use super::field::{Field, View};
use super::info::Kind;
use super::init_args::{Argument, Flow, Text};
use super::node::{Node, NodeId};
use super::param::Derived;
use super::rebuild::Builder;
use super::syntax::{Form, Syntax};
use super::{Buffer, InitArgs, LazySize, Mode, Module, Param, Statistic};
use crate::error::{Error, Result};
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
        let derived = self.derived.as_ref().map(|it| Box::new(it.copy(copier)));
        Self { slot: copier.slot(&self.slot), mode: self.mode.field_copy(copier), derived }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Param { weight, training, derived } => {
                let plain = Self::checked(builder.slot(weight)?, Mode::loaded(training));
                let derived = derived.map(|it| Derived::build(it, builder).map(Box::new)).transpose()?;
                Ok(Self { derived, ..plain.map_err(|error| builder.error(error.message()))? })
            }
            other => Err(no_weight(builder, "a parameter", &other)),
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
            other => Err(no_weight(builder, "a buffer", &other)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Field for Statistic {
    fn field_view(&self) -> View<'_> {
        self.0.field_view()
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self(self.0.field_copy(copier))
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        Buffer::field_build(node, builder).map(Self)
    }
}

fn no_weight(builder: &Builder<'_>, expected: &str, found: &Node) -> Error {
    match found {
        Node::Text(syntax) if !syntax.is_missing() => {
            builder.error("this is a weight, whose values have no text form; `save` the model and `load` it")
        }
        _ => builder.mismatch(expected, found),
    }
}

#[diagnostic::do_not_recommend]
impl Field for LazySize {
    fn field_view(&self) -> View<'_> {
        View::Size(self)
    }

    fn field_kind() -> Kind {
        Kind::Plain
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        copier.size(self)
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.text_at(node).map(|syntax| &syntax.form) {
            Some(Form::Missing(_) | Form::Unknown) => Ok(Self::unknown()),
            _ => builder.value::<usize>(node).map(Self::from),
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
            Node::Text(syntax) if syntax.is_missing() || syntax.word() == Some("Mode") => Ok(Self::default()),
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
                let argument = |(name, text)| Argument::new(name, Text::of_value(text), flow);
                let entries: Option<Vec<_>> = arguments.map(|all| all.into_iter().map(argument).collect());
                entries.iter().flatten().for_each(|it| builder.dropped.add_argument(it));
                Ok(Self::of(entries))
            }
            Node::Text(Syntax { form: Form::Unrecorded(_), .. }) => Ok(Self::default()),
            other => Err(builder.mismatch("recorded arguments", &other)),
        }
    }
}
