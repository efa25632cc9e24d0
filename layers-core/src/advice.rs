//! Items that exist only to be named in the compiler's errors. None of them can be used.
//!
//! Each impl here has a bound that nothing meets. The compiler passes over such an impl, so it hides no method of
//! the user's, and reports it only when it finds nothing else. Where it shows no text of ours, a name gives the advice.
//!
//! # Explaining a compile error
//!
//! Use the first of these that reaches the mistake, and pin the message in a folder of `tests/ui/`.
//!
//! | mistake | means |
//! |---|---|
//! | in a macro's input | a check in the macro |
//! | a type that lacks a trait | `#[diagnostic::on_unimplemented]`, and `do_not_recommend` on impls that would be listed |
//! | PyTorch's name for a type or a function | `#[doc(alias)]`. Give a method one too, though only rustdoc reads it |
//! | wrong arguments | a comment on the line of the signature that the compiler quotes |
//! | PyTorch's name for a method, or an operator | an impl here, whose bound nothing meets, so that it hides no method of the user's |
//!
//! For `self.fc(x)`, the derive writes one such impl beside each cell, with the names of its fields.

use std::cmp::Ordering;
use std::ops::{Add, Div, Index, Mul, Sub};

use crate::data::Dataset;
use crate::{Result, Tensor};

/// PyTorch's methods, since the compiler does not suggest a method of another crate by its `doc(alias)`.
///
/// It shows a trait's text only if the unmet bound is on the receiver's very type, lifetimes and all, which only
/// `&mut T` keeps. So the methods appear on every type, and a label says which type it is about. `clone` cannot
/// be among them, since `<_>::clone` would be ambiguous.
macro_rules! methods {
    ($($name:ident($($method:ident),*) $label:tt $(, $note:tt)*;)*) => {
        $(
            #[diagnostic::on_unimplemented(message = "`{Self}` has no such method", label = $label $(, note = $note)*)]
            #[doc(hidden)]
            pub trait $name: Sized {
                $(fn $method(self) {})*
            }

            impl<T: $name> $name for &mut T {}
        )*

        /// What the prelude brings into scope, without names.
        pub(crate) mod in_scope {
            #[doc(hidden)]
            pub use super::{PutForwardAttributeOnTheImpl as _, UseDimOrShape as _, $($name as _),*};
        }
    };
}

methods! {
    UseValueAndGrad(backward, grad, requires_grad, requires_grad_, retain_grad)
        "gradients come back as a value: `let (loss, grads) = model.value_and_grad(|model| ..)?`",
        "compute the loss inside that closure, and then call `optimizer.step(&mut model, &grads)?`",
        "`grads[\"fc.weight\"]` is one gradient, `grad(&x, |x| ..)` gives an input's, and `freeze()` stops a weight's";
    RemoveThisCall(zero_grad, no_grad)
        "remove this call: only `value_and_grad` and `grad` record gradients, and each gives new ones";
    UseNamedParameters(parameters, buffers, modules, children, named_children)
        "a model has `named_parameters()`, `named_buffers()`, `named_modules()` and `parameter_count()`",
        "an optimizer takes no parameters: write `AdamW::new(lr)`, and then `optimizer.step(&mut model, &grads)?`";
    UseToDevice(to, cuda, cpu)
        "move a tensor with `x.to_device(device)?`, and a model with `model.set_device(device)?`",
        "to change the type of the elements, use `x.to_dtype(dtype)?` or `model.set_dtype(dtype)?`";
    UseToDtype(float, double, half, bfloat16, long, int, byte, bool, type_as)
        "convert a tensor with `x.to_dtype(DType::F32)?`, and a model with `model.set_dtype(DType::F32)?`",
        "`float` is `F32`, `double` is `F64`, `half` is `F16`, `bfloat16` is `BF16`, `long` is `I64`, `byte` is `U8` and `bool` is `Bool`";
    UseToVec(numpy, tolist)
        "read a tensor's elements with `x.to_vec::<f32>()?`, or its only one with `x.item::<f32>()?`";
    UseReshape(view, view_as, reshape_as)
        "for a tensor, write `x.reshape([2, -1])?`, or `x.reshape(shape![x.dim(0)?, -1])?` to mix sizes and numbers";
    UseSizeOrDim(len)
        "a dataset has `size()`, which is `None` where it is unknown, and a tensor has `dim(0)?`";
    RemoveThisOption(batch_first, inplace)
        "remove this option: sequences are always batch-first, and nothing changes in place";
    UseNdims(ndim)
        "a tensor has `ndims()`";
    UseMatmul(mm, bmm)
        "for a tensor, write `a.matmul(&b)?`, which takes batches too";
    UseNewTensor(add_, sub_, mul_, div_, relu_, clamp_, masked_fill_, fill_, zero_, copy_)
        "a tensor never changes in place: make a new one, as in `let x = x.relu()?` or `let x = (x + y)?`",
        "change a `Param` with `set(&tensor)?` or `fill(init)`";
}

/// On a reference, `Fn::call` fails too, and the compiler then shows this trait's first line in place of its text.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `call`, since it is not a layer",
    label = "put `#[forward]` on the `impl` block that holds its `fn forward`",
    note = "a layer also needs `#[derive(Cell)]`; `#[forward]` gives it `run`, which takes several arguments",
    note = "a tensor goes to a layer as `layer.call(&x)` or `x.apply(&layer)`, and a `Result` needs its `?` first"
)]
#[doc(hidden)]
#[rustfmt::skip]
pub trait PutForwardAttributeOnTheImpl: Sized { // Write `#[forward]` above the `impl` that holds `fn forward`.
    fn call(self) {}
}

impl<T: PutForwardAttributeOnTheImpl> PutForwardAttributeOnTheImpl for &mut T {}

/// A dataset's `size` fails on a tensor too, and the compiler shows a text only if one trait is unmet. So the advice is
/// among the notes of [`Dataset`].
#[doc(hidden)]
pub trait UseDimOrShape: Sized {
    fn size(self) {}
}

// Without `for`, a bound that is plainly false is an error where it is written.
impl<T: Dataset> UseDimOrShape for &mut T where for<'any> Tensor: Dataset {}

/// The bound on the methods that the derive declares with the names of a cell's fields.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no such method",
    label = "for a layer in a field, write `self.field.call(&x)?` or `x.apply(&self.field)?`; a `Result` needs its `?` first"
)]
pub trait UseCallOnTheField {}

#[diagnostic::on_unimplemented(
    message = "a tensor cannot be indexed with `[]`, which has no way to report a wrong position",
    label = "write `index!(x[0, :, 1:3])?`, or `x.select(axis, position)?`",
    note = "to pick by a tensor of positions, use `index_select` or `gather`"
)]
pub trait UseIndexMacro {}

#[doc(hidden)]
impl<I: UseIndexMacro> Index<I> for Tensor {
    type Output = Self;
    fn index(&self, _: I) -> &Self {
        unreachable!()
    }
}

pub trait OperatorsSoCallEqNeLtLeGtOrGe {}

macro_rules! comparisons {
    ($($left:ty, $right:ty;)*) => {$(
        #[doc(hidden)]
        impl PartialEq<$right> for $left where for<'any> Tensor: OperatorsSoCallEqNeLtLeGtOrGe {
            fn eq(&self, _: &$right) -> bool {
                unreachable!()
            }
        }

        #[doc(hidden)]
        impl PartialOrd<$right> for $left where for<'any> Tensor: OperatorsSoCallEqNeLtLeGtOrGe {
            fn partial_cmp(&self, _: &$right) -> Option<Ordering> {
                unreachable!()
            }
        }
    )*};
}

comparisons!(Tensor, Tensor; Tensor, &Tensor; Tensor, f64; Tensor, i64; &Tensor, Tensor; &Tensor, f64; &Tensor, i64;);

/// Only the standard library could implement `Result + Result` or `Result * 2.0`, or word their error, but the
/// compiler lists what a `Result` can be combined with, and quotes the line that says so.
pub enum UseQuestionMarkOrFormulaMacro {}

macro_rules! advice {
    ($advice:literal, $($trait:ident $method:ident),*) => {$(
        #[doc = $advice]
        #[doc(hidden)]
        impl $trait<UseQuestionMarkOrFormulaMacro> for Result<Tensor> {
            type Output = Self;
            fn $method(self, never: UseQuestionMarkOrFormulaMacro) -> Self {
                match never {}
            }
        }
    )*};
}

advice!("put `?` on the `Result`, or the expression in `formula!(..)`", Add add, Sub sub, Mul mul, Div div);

/// What the compiler suggests for a name of PyTorch's that has no counterpart. An item of that very name would
/// clash with the user's own, if both came from a glob.
pub(crate) mod suggestions {
    #[doc(hidden)]
    #[doc(alias("no_grad", "inference_mode"))]
    pub enum RemoveThisSinceOnlyValueAndGradRecordsGradients {}

    #[doc(hidden)]
    #[doc(alias = "ModuleList")]
    pub enum KeepTheLayersInAVec {}

    #[doc(hidden)]
    #[doc(alias = "DataLoader")]
    pub enum CallShuffleBatchAndCollateOnTheDataset {}
}
