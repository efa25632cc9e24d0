//! The hidden trait that the derive implements, and the views of a value that it gives.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::{Any, TypeId};
use std::borrow::Cow;

use super::copy::Copier;
use super::info::{CellInfo, FieldInfo, FieldType, Kind, Parameter};
use super::lazy::LazySize;
use super::node::NodeId;
use super::rebuild::Builder;
use super::steps::Steps;
use super::value::{Arg, UserArg};
use super::{Buffer, InitArgs, Mode, Param};
use crate::error::Result;
use crate::tensor::RandomStream;

/// Anything that can be a field of a cell.
///
/// Generated code reaches a field only as `<Type as Field>::method`, so that an unknown type gives
/// identical errors, which the compiler prints once.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a cell",
    label = "Layers cannot look inside this type",
    note = "a field is a cell, a `Param`, a `Buffer`, a number or a string, or an `Option`, `Box`, `Vec`, array, tuple, `BTreeMap` or `IndexMap` of those",
    note = "keep a `Tensor` in a `Param` or a `Buffer`; use `Lambda` for a function, `share()` for an `Arc`, and an ordered map with text or number keys for a `HashMap`",
    note = "if it holds layers, give it `#[derive(Cell)]`; if it is a setting with serde's traits, mark the field `#[cell(arg)]`; to leave it out, mark it `#[cell(skip)]`"
)]
pub trait Field: Any + Send + Sync {
    #[doc(hidden)]
    fn field_view(&self) -> View<'_>;

    #[doc(hidden)]
    fn field_view_mut(&mut self) -> ViewMut<'_> {
        Vec::new()
    }

    #[doc(hidden)]
    fn field_kind() -> Kind
    where
        Self: Sized,
    {
        Kind::Cell
    }

    /// One for a struct, and one for each variant of an enum. An `Option`, a box or a list gives its content's.
    #[doc(hidden)]
    fn field_infos() -> &'static [CellInfo]
    where
        Self: Sized,
    {
        &[]
    }

    #[doc(hidden)]
    fn field_type() -> FieldType
    where
        Self: Sized,
    {
        FieldType(Self::field_kind(), Self::field_infos())
    }

    /// `new` and the setters, if a text can run them.
    #[doc(hidden)]
    fn field_steps() -> Option<Steps<Self>>
    where
        Self: Sized,
    {
        None
    }

    #[doc(hidden)]
    fn field_copy(&self, copier: &mut Copier) -> Self
    where
        Self: Sized;

    #[doc(hidden)]
    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self>
    where
        Self: Sized;

    #[doc(hidden)]
    fn field_build_any(node: NodeId, builder: &mut Builder<'_>) -> Result<Box<dyn Any>>
    where
        Self: Sized,
    {
        // In an `Option`, to be taken out again. With the box made first, no code is needed to drop the value.
        let built = Box::write(Box::new_uninit(), Some(Self::field_build(node, builder)?));
        Ok(built)
    }

    /// Most types have no answer to any. It is one method, since the compiler copies each for every type of field.
    #[doc(hidden)]
    fn field_answer<'a>(&'a self, _question: Question<'a, '_>) {}

    #[doc(hidden)]
    fn field_part(&self) -> Part<'_>
    where
        Self: Sized,
    {
        Part::Field(self, Self::field_kind())
    }

    #[doc(hidden)]
    fn field_mut(&mut self) -> &mut dyn Field
    where
        Self: Sized,
    {
        self
    }
}

/// Each has the place for its answer. The methods of `dyn Field` ask them.
pub enum Question<'a, 'q> {
    Fault(&'q mut Result<(), String>),
    Defaults(&'q mut dyn FnMut(usize, Part<'_>)),
    Skipped(&'q mut dyn FnMut(Skipped<'_>)),
    Parameters(&'q mut dyn FnMut(&'static str, Parameter<'_>)),
    Options(&'q mut Options<'a>),
    IsRecomputed(&'q mut bool),
    Reader(&'q mut Option<Reader>),
}

/// Makes a cell of one type from its text, if it can.
type Reader = fn(&str) -> Option<Box<dyn Field>>;

impl dyn Field {
    fn ask<'a, T>(&'a self, mut answer: T, question: for<'q> fn(&'q mut T) -> Question<'a, 'q>) -> T {
        self.field_answer(question(&mut answer));
        answer
    }

    /// Why this value, apart from its parts, would not come back from a file.
    pub(crate) fn field_check(&self) -> Result<(), String> {
        self.ask(Ok(()), |it| Question::Fault(it))
    }

    /// Gives `visit` the position and the default of each saved field that has a `#[cell(default)]`.
    pub(crate) fn field_defaults(&self, visit: &mut dyn FnMut(usize, Part<'_>)) {
        self.field_answer(Question::Defaults(visit));
    }

    /// Gives `visit` each field that is marked `#[cell(skip)]`.
    pub(crate) fn field_skipped(&self, visit: &mut dyn FnMut(Skipped<'_>)) {
        self.field_answer(Question::Skipped(visit));
    }

    /// Gives `visit` each generic parameter that the saved fields do not show, with its name.
    pub(crate) fn field_parameters(&self, visit: &mut dyn FnMut(&'static str, Parameter<'_>)) {
        self.field_answer(Question::Parameters(visit));
    }

    /// The options of a built-in layer that its `attrs` do not show.
    pub(crate) fn field_options(&self) -> Options<'_> {
        self.ask(Vec::new(), |it| Question::Options(it))
    }

    /// That of a built-in layer with options, whose text may stand for layers inside it.
    pub(super) fn field_reader(&self) -> Option<Reader> {
        self.ask(None, |it| Question::Reader(it))
    }

    /// Whether this is a `Recompute`, which otherwise shows as a box does.
    pub(crate) fn field_is_recomputed(&self) -> bool {
        self.ask(false, |it| Question::IsRecomputed(it))
    }
}

/// Lets a provided method of an object-safe trait pass `self` on.
pub trait AsField {
    #[doc(hidden)]
    fn as_field(&self) -> &dyn Field;
    #[doc(hidden)]
    fn as_field_mut(&mut self) -> &mut dyn Field;
}

impl<T: Field> AsField for T {
    fn as_field(&self) -> &dyn Field {
        self
    }

    fn as_field_mut(&mut self) -> &mut dyn Field {
        self
    }
}

pub enum View<'a> {
    Value(&'a dyn Arg),
    Size(&'a LazySize),
    Param(&'a Param),
    Buffer(&'a Buffer),
    Mode(&'a Mode),
    Stream(&'a RandomStream),
    InitArgs(&'a InitArgs),
    None,
    Some(&'a dyn Field),
    /// The content of a `Box<dyn ..>`, with the type of that box and the name of its own.
    Boxed(&'a dyn Field, BoxType, &'static str),
    /// The content of a `Box` of a known type.
    Inner(&'a dyn Field),
    List(Vec<&'a dyn Field>),
    Tuple(Vec<&'a dyn Field>),
    Map(Vec<(String, &'a dyn Field)>),
    Cell(CellView<'a>),
}

#[derive(Clone, Copy)]
pub struct BoxType {
    pub(super) id: TypeId,
    /// The names of the input's and the output's types, unless it is a box of any module.
    pub(super) signature: Option<[&'static str; 2]>,
}

/// Each option's name, with its value unless that is the default.
pub(crate) type Options<'a> = Vec<(&'static str, Option<Shown<'a>>)>;

pub enum Shown<'a> {
    Text(String),
    Part(&'a dyn Field),
}

/// A field's children, each with its part of a path, which is empty for a wrapper's content.
pub type ViewMut<'a> = Vec<(Cow<'static, str>, &'a mut dyn Field)>;

/// A cell, as seen by the code that `Module`'s methods call, which cannot name that trait.
pub trait AnyCell: Field + AsField {
    /// The `ModuleCast` of this type.
    fn module_cast(&self) -> &'static dyn Any;
}

pub struct CellView<'a> {
    pub module: &'a dyn AnyCell,
    pub info: &'static CellInfo,
    /// One for each of `info.fields`.
    pub parts: Vec<Part<'a>>,
}

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Field(&'a dyn Field, Kind),
    Arg(&'a dyn UserArg),
    Skipped,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&dyn Field);

/// A field marked `#[cell(skip)]`.
pub struct Skipped<'a> {
    /// Among the cell's fields.
    pub index: usize,
    pub name: &'static str,
    pub type_name: &'static str,
    /// Whether it has `#[cell(default)]`, by which its author accepts that loading resets it.
    pub states_default: bool,
    /// Whether it holds its type's default, or `None` if the type has none, or no way to compare.
    pub is_default: &'a dyn Fn() -> Option<bool>,
    /// How its `Debug` text begins, if it has one.
    pub beginning: &'a dyn Fn() -> String,
    /// Visits the cells and weights in it, as far as its type shows them.
    pub contents: &'a dyn Fn(Visit<'_>),
}

impl CellInfo {
    pub fn view<'a>(&'static self, module: &'a dyn AnyCell, parts: &[Part<'a>]) -> View<'a> {
        View::Cell(CellView { module, info: self, parts: parts.to_vec() })
    }

    /// Names the mutable parts, which come in the order of `fields`.
    pub fn view_mut<'a>(&self, parts: &mut [Option<&'a mut dyn Field>]) -> ViewMut<'a> {
        let parts = self.fields.iter().zip(parts).filter_map(|(info, part)| Some((info, part.take()?)));
        parts.map(|(info, part)| (info.key(part).into(), part)).collect()
    }
}

impl FieldInfo {
    /// The field's part of a path. A weight keeps its name even when flattened, or it would have none.
    pub(crate) fn key(&self, field: &dyn Field) -> &'static str {
        let any: &dyn Any = field;
        if self.flatten && !any.is::<Param>() && !any.is::<Buffer>() { "" } else { self.name }
    }
}

impl<'a> CellView<'a> {
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static FieldInfo, Part<'a>)> {
        self.info.fields.iter().zip(self.parts.iter().copied())
    }
}
