//! Values that hold tensors: the inputs and outputs of cells.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Write;

use indexmap::IndexMap;

use super::{Tensor, fresh_id};
use crate::device::Device;
use crate::error::Result;
use crate::printable::some_of;
use crate::shape::{Dim, Shape};

/// A cell's input or output: a tensor, a plain value, or a tuple, `Option`, `Vec`, array or ordered map
/// of those. For a struct or enum of your own, use `#[derive(Tensors)]`.
///
/// It is how a call learns that its input is symbolic, and how hooks and errors see the tensors.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cell's input or output",
    note = "use a `Tensor`, a plain value, or a tuple, `Option`, `Vec`, array or ordered map of those",
    note = "for a type of your own, put `#[derive(Tensors)]` on it"
)]
#[located]
pub trait Tensors: Sized + 'static {
    /// A copy in which each tensor, in order, is replaced by `replace` of it.
    fn map_tensors(&self, replace: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;

    #[doc(hidden)]
    fn __outline(&self, outline: &mut Outline) {
        outline.opaque = Some(std::any::type_name::<Self>());
        outline.note_hidden(self);
    }

    /// The length of the `Vec` that this is or begins with, unless that is empty.
    #[doc(hidden)]
    fn __leading_list(&self) -> Option<usize> {
        None
    }

    /// For each tensor, its index in the outermost `Vec` and the length of that, if this is one or a tuple of them.
    #[doc(hidden)]
    fn __places(&self) -> Vec<Option<(usize, usize)>> {
        vec![None; list(self).len()]
    }

    /// A copy with each tensor on `device`: a whole batch in one call.
    fn to_device(&self, device: Device) -> Result<Self> {
        let mut failure = None;
        let moved = self.map_tensors(&mut |tensor| {
            Tensor::to_device(tensor, device).unwrap_or_else(|error| {
                failure.get_or_insert(error);
                tensor.clone()
            })
        });
        failure.map_or(Ok(moved), Err)
    }
}

/// All of a value but its tensors: its variants, lengths, keys and plain values. A plan is made for one outline.
#[derive(Default)]
pub struct Outline {
    pub(crate) text: String,
    /// A type that does not show what it holds.
    pub(crate) opaque: Option<&'static str>,
    /// A plain value that would be different in each call.
    pub(crate) varying: Option<&'static str>,
    /// Whether a plain value is a float.
    pub(crate) has_plain_float: bool,
    /// The fields that lead to the part being outlined.
    fields: Vec<&'static str>,
    /// Those that lead to each symbolic tensor, by its id, if they are wanted.
    paths: Option<BTreeMap<u64, String>>,
    /// Whether each part that holds no tensor is `_`.
    is_bare: bool,
}

impl Outline {
    pub(crate) fn of(value: &impl Tensors) -> Self {
        let mut outline = Self::default();
        value.__outline(&mut outline);
        outline
    }

    /// The text that tells where the tensors of `value` are, and nothing else.
    pub(crate) fn bare(value: &impl Tensors) -> String {
        let mut outline = Self { is_bare: true, ..Self::default() };
        value.__outline(&mut outline);
        outline.text
    }

    /// Adds `name(..)`, around what `parts` adds.
    pub fn group(&mut self, name: &str, parts: &dyn Fn(&mut Self)) {
        let start = self.text.len();
        self.word(format_args!("{name}("));
        parts(self);
        self.text.push(')');
        if self.is_bare && !self.text[start..].contains("tensor") {
            self.text.truncate(start);
            self.word(format_args!("_"));
        }
    }

    /// Adds what `part` adds, as the field `name`.
    pub fn field(&mut self, name: &'static str, part: &dyn Fn(&mut Self)) {
        self.fields.push(name);
        part(self);
        self.fields.pop();
    }

    fn note(&mut self, tensor: &Tensor) {
        if let Some((paths, id)) = self.paths.as_mut().zip(tensor.symbol()) {
            paths.insert(id, self.fields.join("_"));
        }
    }

    /// Notes the tensors of a value that does not outline them.
    pub(crate) fn note_hidden(&mut self, value: &impl Tensors) {
        if self.paths.is_some() {
            list(value).iter().for_each(|tensor| self.note(tensor));
        }
    }

    fn word(&mut self, word: std::fmt::Arguments<'_>) {
        let comma = if self.text.is_empty() || self.text.ends_with('(') { "" } else { ", " };
        _ = write!(self.text, "{comma}{word}");
    }

    fn plain(&mut self, value: &(impl std::fmt::Debug + Any)) {
        let (value, any): (_, &dyn Any) = (value, value);
        let sizes = any
            .downcast_ref::<Shape>()
            .map(|it| &it[..])
            .or_else(|| any.downcast_ref().map(std::slice::from_ref));
        if sizes.is_some_and(|sizes| sizes.iter().any(|it: &Dim| it.constant().is_none())) {
            self.varying = Some("a size that is unknown");
        }
        self.has_plain_float |= any.is::<f32>() || any.is::<f64>();
        if self.is_bare { self.word(format_args!("_")) } else { self.word(format_args!("{value:?}")) }
    }

    fn list<'a, T: Tensors>(&mut self, name: &str, items: impl Iterator<Item = &'a T> + Clone) {
        self.group(name, &|outline| items.clone().for_each(|it| it.__outline(outline)));
    }
}

/// The tensors in `value`, in order.
pub(crate) fn list(value: &impl Tensors) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    value.map_tensors(&mut |tensor| {
        tensors.push(tensor.clone());
        tensor.clone()
    });
    tensors
}

/// For each tensor in `value`, the names of the fields that lead to it, joined by `_`.
pub(crate) fn field_names(value: &impl Tensors) -> Vec<String> {
    let value =
        value.map_tensors(&mut |it| Tensor::from_symbol(fresh_id(), it.shape(), it.dtype(), it.device()));
    let mut outline = Outline { paths: Some(BTreeMap::new()), ..Outline::default() };
    value.__outline(&mut outline);
    let mut paths = outline.paths.unwrap_or_default();
    list(&value).iter().map(|it| it.symbol().and_then(|id| paths.remove(&id)).unwrap_or_default()).collect()
}

/// `value` with `tensors` in place of its own, in order.
pub(crate) fn refill<T: Tensors>(value: &T, tensors: &[Tensor]) -> T {
    let mut tensors = tensors.iter();
    value.map_tensors(&mut |old| tensors.next().unwrap_or(old).clone())
}

/// `[n, 3]` for one tensor, and `([n, 3], [n])` for any other number.
pub(crate) fn describe(tensors: &[Tensor]) -> String {
    match tensors {
        [only] => only.shape().to_string(),
        _ => format!("({})", some_of(tensors.iter().map(Tensor::shape))),
    }
}

type Replace<'a> = &'a mut dyn FnMut(&Tensor) -> Tensor;

impl Tensors for Tensor {
    fn map_tensors(&self, replace: Replace<'_>) -> Self {
        replace(self)
    }

    fn __outline(&self, outline: &mut Outline) {
        outline.word(format_args!("tensor"));
        outline.note(self);
    }
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Tensors for $type {
            fn map_tensors(&self, _: Replace<'_>) -> Self {
                Clone::clone(self)
            }

            fn __outline(&self, outline: &mut Outline) {
                outline.plain(self);
            }
        }
    )*};
}

plain!(
    (),
    bool,
    char,
    u8,
    u16,
    u32,
    u64,
    usize,
    i8,
    i16,
    i32,
    i64,
    isize,
    f32,
    f64,
    String,
    &'static str,
    std::path::PathBuf,
    half::f16,
    half::bf16,
    crate::DType,
    Dim,
    Shape
);

#[diagnostic::do_not_recommend]
impl<T: Tensors> Tensors for Option<T> {
    fn map_tensors(&self, replace: Replace<'_>) -> Self {
        self.as_ref().map(|value| value.map_tensors(replace))
    }

    fn __outline(&self, outline: &mut Outline) {
        outline.list(if self.is_some() { "Some" } else { "None" }, self.iter());
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> Tensors for Box<T> {
    fn map_tensors(&self, replace: Replace<'_>) -> Self {
        Self::new(T::map_tensors(self, replace))
    }

    fn __outline(&self, outline: &mut Outline) {
        T::__outline(self, outline);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> Tensors for Vec<T> {
    fn map_tensors(&self, replace: Replace<'_>) -> Self {
        self.iter().map(|value| value.map_tensors(replace)).collect()
    }

    fn __leading_list(&self) -> Option<usize> {
        (!self.is_empty()).then_some(self.len())
    }

    fn __places(&self) -> Vec<Option<(usize, usize)>> {
        self.iter().enumerate().flat_map(|(at, it)| vec![Some((at, self.len())); list(it).len()]).collect()
    }

    fn __outline(&self, outline: &mut Outline) {
        outline.list("", self.iter());
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn map_tensors(&self, replace: Replace<'_>) -> Self {
        self.each_ref().map(|value| value.map_tensors(replace))
    }

    fn __outline(&self, outline: &mut Outline) {
        outline.list("", self.iter());
    }
}

macro_rules! maps {
    ($($map:ident),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Tensors> Tensors for $map<String, T> {
            fn map_tensors(&self, replace: Replace<'_>) -> Self {
                self.iter().map(|(key, value)| (key.clone(), value.map_tensors(replace))).collect()
            }

            fn __outline(&self, outline: &mut Outline) {
                outline.list(&format!("{:?}", Vec::from_iter(self.keys())), self.values());
            }
        }
    )*};
}

maps!(BTreeMap, IndexMap);

macro_rules! tuples {
    ($(($($type:ident $index:tt),+))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($type: Tensors),+> Tensors for ($($type,)+) {
            fn map_tensors(&self, replace: Replace<'_>) -> Self {
                ($(self.$index.map_tensors(replace),)+)
            }

            fn __leading_list(&self) -> Option<usize> {
                self.0.__leading_list()
            }

            fn __places(&self) -> Vec<Option<(usize, usize)>> {
                [$(self.$index.__places()),+].concat()
            }

            fn __outline(&self, outline: &mut Outline) {
                outline.group("", &|outline| {
                    $(self.$index.__outline(outline);)+
                });
            }
        }
    )*};
}

tuples! {
    (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
