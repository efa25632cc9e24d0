//! What the derive tells of a cell's type.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::fmt::Debug;

/// What the derive read from a struct, or from one variant of an enum.
pub struct CellInfo {
    pub name: &'static str,
    pub module_path: &'static str,
    pub variant: Option<&'static str>,
    /// Whether its `forward` calls the fields in their order.
    pub is_chain: bool,
    /// Positions in `fields`.
    pub attrs: Option<&'static [usize]>,
    pub fields: &'static [FieldInfo],
    /// Earlier names of the type, and of the variant.
    pub aliases: &'static [&'static str],
    pub variant_aliases: &'static [&'static str],
    /// Fields that older files may have.
    pub removed: &'static [&'static str],
}

pub struct FieldInfo {
    /// As written, or empty in a tuple.
    pub ident: &'static str,
    /// In paths and files.
    pub name: &'static str,
    /// Whether the name is left out of paths.
    pub flatten: bool,
    /// `None` if it is skipped.
    pub ty: Option<fn() -> FieldType>,
    pub has_default: bool,
    pub aliases: &'static [&'static str],
}

/// What a type can hold, whatever one value of it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Numbers and strings, which a walk passes over.
    Plain,
    /// Weights, modes and the like, which are not constructor arguments.
    State,
    /// Cells, or a mixture.
    Cell,
}

/// What a field's type can hold, and the cell that it is or contains.
pub struct FieldType(pub(super) Kind, pub(super) &'static [CellInfo]);

/// That of a field marked `#[cell(arg)]`.
pub fn plain() -> FieldType {
    FieldType(Kind::Plain, &[])
}

impl FieldInfo {
    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    /// `None` if it is skipped.
    pub(super) fn kind(&self) -> Option<Kind> {
        self.ty.map(|ty| ty().0)
    }
}

/// A generic parameter of a cell.
pub enum Parameter<'a> {
    Const(&'a dyn Debug),
    /// As `type_name` gives it.
    Type(&'static str),
}

impl CellInfo {
    /// `Name`, or `Name::Variant`.
    pub(crate) fn title(&self) -> String {
        title(self.name, self.variant)
    }

    /// The positions of the fields that describe a cell with no recorded arguments.
    pub(super) fn shown(&self) -> Vec<usize> {
        let is_argument = |&index: &usize| self.fields[index].kind().is_some_and(|kind| kind != Kind::State);
        self.attrs.map_or_else(|| (0..self.fields.len()).filter(is_argument).collect(), <[_]>::to_vec)
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    pub(super) fn is_variant(&self, name: Option<&str>) -> bool {
        self.variant == name || name.is_some_and(|name| self.variant_aliases.contains(&name))
    }

    pub(crate) fn registered_name(&self) -> String {
        qualified(self.name, self.module_path)
    }

    /// The crate that defines the cell, unless it is built in.
    pub(crate) fn origin(&self) -> Option<&'static str> {
        origin(self.module_path)
    }
}

pub(super) fn title(name: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| name.to_owned(), |variant| format!("{name}::{variant}"))
}

/// The crate of a module, unless it is this one.
pub(super) fn origin(module_path: &'static str) -> Option<&'static str> {
    module_path.split("::").next().filter(|name| *name != "layers_core")
}

/// Built-in names have a prefix, so that a layer added to the library never clashes with a user's.
pub(super) fn qualified(name: &str, module_path: &str) -> String {
    if module_path.starts_with("layers_core::") { format!("layers.{name}") } else { name.to_owned() }
}
