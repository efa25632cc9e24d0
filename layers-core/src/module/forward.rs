//! A cell's computation.

use std::fmt;

use super::copy::Copier;
use super::{InitArgs, Mode, Module, call};
use crate::error::Result;
use crate::tensor::{Tensor, Tensors};

/// A cell's computation, from `In` to `Out`. Several inputs or outputs are a tuple.
///
/// Implement [`forward`](Self::forward), or have `#[cell(chain)]` write it. To run a cell, use
/// [`call`](Self::call) or [`Tensor::apply`]. An `Option` of a layer is the identity when `None`, and a
/// `Vec` or an array of layers is a chain.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a layer that takes `{In}`",
    label = "this has no `forward` for that input",
    note = "a layer has `#[derive(Cell)]`, and either `impl Forward` or `#[cell(chain)]`; wrap a closure in `Lambda::new`"
)]
pub trait Forward<In: Tensors = Tensor, Out: Tensors = Tensor>: Module + CopyAsForward<In, Out> {
    /// The computation. It runs unchanged on real and on symbolic tensors.
    fn forward(&self, input: &In) -> Result<Out>;

    /// Runs [`forward`](Self::forward) with any hooks, and puts the failing layer's path in an error. If
    /// an input is symbolic, no weight is filled and no buffer or random stream changes.
    fn call(&self, input: &In) -> Result<Out> {
        call::call(self.as_field(), input, &|input| self.forward(input))
    }

    /// Boxes the layer, in a form that a checkpoint can rebuild where there is one.
    #[doc(hidden)]
    fn into_boxed(self) -> Box<dyn Forward<In, Out>>
    where
        Self: Sized,
    {
        Box::new(self)
    }
}

/// Copies the content of a `Box<dyn Forward>`.
pub trait CopyAsForward<In: Tensors, Out: Tensors> {
    #[doc(hidden)]
    fn copy_as_forward(&self, copier: &mut Copier) -> Box<dyn Forward<In, Out>>;
}

impl<T: Forward<In, Out>, In: Tensors, Out: Tensors> CopyAsForward<In, Out> for T {
    fn copy_as_forward(&self, copier: &mut Copier) -> Box<dyn Forward<In, Out>> {
        Box::new(self.field_copy(copier))
    }
}

impl<In: Tensors, Out: Tensors> dyn Forward<In, Out> {
    /// This layer as a `T`, if it is one.
    pub fn downcast_ref<T: Module>(&self) -> Option<&T> {
        super::walk::find(self, "")
    }
}

impl<In: Tensors, Out: Tensors> fmt::Debug for dyn Forward<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cell_init_args())
    }
}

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
        impl<T: Tensors, L: Forward<T, T>, $($generics)*> Forward<T, T> for $list {
            fn forward(&self, input: &T) -> Result<T> {
                call::declare_chain::<L>();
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
    note = "if this is a setting, mark the field `#[cell(arg)]`; if it is a cell, give it `impl Forward` or `#[cell(chain)]`; otherwise write `forward` by hand"
)]
pub trait ChainStep {
    /// The identity, for a field that is no layer.
    fn chain_step(&self, input: Tensor) -> Result<Tensor> {
        Ok(input)
    }
}

#[diagnostic::do_not_recommend]
impl<L: Forward> ChainStep for L {
    fn chain_step(&self, input: Tensor) -> Result<Tensor> {
        call::declare_chain::<L>();
        self.call(&input)
    }
}

#[diagnostic::do_not_recommend]
impl ChainStep for InitArgs {}

#[diagnostic::do_not_recommend]
impl ChainStep for Mode {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> ChainStep for std::marker::PhantomData<T> {}
