//! [`Forward`] for boxes, options and lists, and chains of layers.

use super::callee::declare_chain;
use super::{Forward, InitArgs, Mode, call};
use crate::error::Result;
use crate::tensor::{Tensor, Tensors};

#[located]
impl Tensor {
    /// `layer.call(self)`, in the order that the data flows: `x.apply(&self.a)?.apply(&self.b)`.
    pub fn apply<Out: Tensors>(&self, layer: &(impl Forward<Self, Out> + ?Sized)) -> Result<Out> {
        layer.call(self)
    }
}

// A wrapper has its content's path, so its `call` is its content's.
macro_rules! boxes {
    ($([$($generics:tt)*] $content:ty, |$boxed:ident| $into_boxed:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        #[located]
        impl<In: Tensors, Out: Tensors, $($generics)*> Forward<In, Out> for Box<$content> {
            fn forward(&self, input: &In) -> Result<Out> {
                (**self).forward(input)
            }

            fn call(&self, input: &In) -> Result<Out> {
                // Content of no size has no address of its own, but its box has.
                if size_of_val(&**self) == 0 {
                    return call::call(self, input, &|input| self.forward(input));
                }
                (**self).call(input)
            }

            fn into_boxed(self) -> Box<dyn Forward<In, Out>> {
                let $boxed = self;
                $into_boxed
            }
        }
    )*};
}

boxes! {
    [] dyn Forward<In, Out>, |boxed| boxed;
    [L: Forward<In, Out>] L, |boxed| L::into_boxed(*boxed);
}

#[diagnostic::do_not_recommend]
#[located]
impl<T: Tensors, L: Forward<T, T>> Forward<T, T> for Option<L> {
    fn forward(&self, input: &T) -> Result<T> {
        chain(self, input)
    }

    fn call(&self, input: &T) -> Result<T> {
        self.forward(input)
    }

    fn into_boxed(self) -> Box<dyn Forward<T, T>> {
        self.map_or_else(|| Box::new(None::<Box<dyn Forward<T, T>>>) as _, L::into_boxed)
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        #[located]
        impl<T: Tensors, L: Forward<T, T>, $($generics)*> Forward<T, T> for $list {
            fn forward(&self, input: &T) -> Result<T> {
                declare_chain::<L>();
                chain(self, input)
            }

            fn into_boxed(self) -> Box<dyn Forward<T, T>> {
                Box::new(self.into_iter().map(L::into_boxed).collect::<Vec<_>>())
            }
        }
    )*};
}

lists! {
    [] Vec<L>;
    [const N: usize] [L; N];
}

/// `layer.call(input)`. That would ask anew whether `layer` is a cell, and so report a missing derive twice.
#[located]
pub fn call_layer<In: Tensors, Out: Tensors>(layer: &impl Forward<In, Out>, input: &In) -> Result<Out> {
    layer.call(input)
}

/// Calls each layer on the last one's output.
pub(crate) fn chain<'a, T: Tensors, L: Forward<T, T>>(
    layers: impl IntoIterator<Item = &'a L>,
    input: &T,
) -> Result<T> {
    layers.into_iter().try_fold(input.map_tensors(&mut Tensor::clone), |value, layer| layer.call(&value))
}

/// A field of a cell whose `forward` is derived.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a layer, so it cannot be chained",
    label = "`chain` and `residual` call each field in turn on a `Tensor`",
    note = "if this is a setting, mark the field `#[cell(arg)]`; if it is a cell, give it `impl Forward`, `#[forward]` or `#[cell(chain)]`; otherwise write `forward` by hand"
)]
#[located]
pub trait ChainStep {
    /// The identity, for a field that is no layer.
    fn chain_step(&self, input: Tensor) -> Result<Tensor> {
        Ok(input)
    }
}

#[diagnostic::do_not_recommend]
#[located]
impl<L: Forward> ChainStep for L {
    fn chain_step(&self, input: Tensor) -> Result<Tensor> {
        declare_chain::<L>();
        self.call(&input)
    }
}

#[diagnostic::do_not_recommend]
impl ChainStep for InitArgs {}

#[diagnostic::do_not_recommend]
impl ChainStep for Mode {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> ChainStep for std::marker::PhantomData<T> {}
