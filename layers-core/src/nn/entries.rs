//! `sequential!`, and what its output calls.

#![allow(missing_docs, reason = "only generated code names these items")]

use super::SequentialOf;
use crate::{Forward, Tensors};

/// Builds a [`Sequential`](crate::nn::Sequential), from layers (keyed `0`, `1`, ...) or from `key: layer` pairs.
///
/// | entry | adds |
/// |---|---|
/// | `for i in 0..n { a, b }` | the entries, at each turn. A key in it is a format string: `"block{i}": a` |
/// | `if c { a } else { b, c }`, `if let` | those of one branch. Both may use one key |
/// | `..layers` | each item. Among keys, that is each `(key, layer)`, or each layer of a `Sequential` under its key |
/// | `let x = ..;` | nothing |
/// | `key: for ..`, `key: if ..`, `key: ..layers` | a `Sequential` of those, or the layer if each branch has one. If none is taken, the key holds the identity |
///
/// Numbers count the layers that are there. For paths that do not depend on a branch, use keys or an `Option`.
/// A key is a name, a number or a string. A duplicate, empty or dotted one is a compile error, or, if it is made at run
/// time, an error at the first call.
///
/// ```
/// # use layers_core::prelude::*;
/// let dropout = Some(0.1);
/// let net = sequential![for _ in 0..2 { Linear::lazy(8), Relu }, if let Some(p) = dropout { Dropout::new(p) }];
/// assert!(net.keys().eq(["0", "1", "2", "3", "4"]));
/// assert!(sequential![for i in 1..3 { "fc{i}": Linear::lazy(8) }, act: Relu].keys().eq(["fc1", "fc2", "act"]));
/// ```
#[macro_export]
macro_rules! sequential {
    ($($layers:tt)*) => { $crate::__private::sequential_macro!($crate $crate::Tensor; $($layers)*) };
}

/// As [`sequential!`], for layers that pass on another type than a tensor: `sequential_of![(Tensor, KvCache); a, b]`.
/// It gives a [`SequentialOf`](crate::nn::SequentialOf).
#[macro_export]
macro_rules! sequential_of {
    ($($layers:tt)*) => { $crate::__private::sequential_macro!($crate $($layers)*) };
}

/// An entry of `sequential!`: `Forward` under a message of its own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a layer, so it cannot be in a `Sequential`",
    label = "this has no `forward` from a `{T}` to a `{T}`",
    note = "a layer has `#[derive(Cell)]`, and `impl Forward`, `#[forward]` on the `impl` that holds its `forward`, or `#[cell(chain)]`; wrap a closure in `Lambda::new`"
)]
pub trait Entry<T: Tensors> {
    fn boxed(self) -> Box<dyn Forward<T, T>>;
}

#[diagnostic::do_not_recommend]
impl<T: Tensors, L: Forward<T, T>> Entry<T> for L {
    fn boxed(self) -> Box<dyn Forward<T, T>> {
        self.into_boxed()
    }
}

pub struct Entries<T: Tensors>(SequentialOf<T>);

impl<T: Tensors> Entries<T> {
    #[expect(clippy::new_without_default, reason = "only the macro makes one")]
    pub fn new() -> Self {
        Self(SequentialOf::new())
    }

    pub fn push(&mut self, layer: Box<dyn Forward<T, T>>) {
        self.0.push(layer);
    }

    /// The macro cannot fail, so a key that is taken becomes one with a dot, which the first call refuses.
    pub fn push_named(&mut self, key: &str, layer: Box<dyn Forward<T, T>>) {
        let layers = &mut self.0.layers;
        let key = if layers.contains_key(key) { format!("{key}.{}", layers.len()) } else { key.to_owned() };
        layers.insert(key, layer);
    }

    pub fn finish(self) -> SequentialOf<T> {
        self.0
    }
}

#[diagnostic::on_unimplemented(
    message = "`..` cannot spread a `{Self}` into a `Sequential`",
    label = "this is neither a `Sequential` nor a list or an iterator of layers"
)]
pub trait Spread<T: Tensors> {
    fn spread(self, entries: &mut Entries<T>);
}

#[diagnostic::do_not_recommend]
impl<T: Tensors, I: IntoIterator<Item: Forward<T, T>>> Spread<T> for I {
    fn spread(self, entries: &mut Entries<T>) {
        entries.0.extend(self);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> Spread<T> for SequentialOf<T> {
    fn spread(self, entries: &mut Entries<T>) {
        entries.0.extend(self.layers.into_values());
    }
}

#[diagnostic::on_unimplemented(
    message = "`..` cannot spread a `{Self}` among layers that have keys",
    label = "this is neither a `Sequential` nor a map or an iterator of `(key, layer)`",
    note = "to number its layers under one key, write `name: ..layers`"
)]
pub trait KeyedSpread<T: Tensors> {
    fn spread(self, entries: &mut Entries<T>);
}

#[diagnostic::do_not_recommend]
impl<T: Tensors, K: Into<String>, L: Forward<T, T>, I: IntoIterator<Item = (K, L)>> KeyedSpread<T> for I {
    fn spread(self, entries: &mut Entries<T>) {
        self.into_iter().for_each(|(key, layer)| entries.push_named(&key.into(), layer.into_boxed()));
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tensors> KeyedSpread<T> for SequentialOf<T> {
    fn spread(self, entries: &mut Entries<T>) {
        KeyedSpread::spread(self.layers, entries);
    }
}
