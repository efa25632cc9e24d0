//! The macros of Layers. Use them through `layers-core`, which documents them.

mod attribute;
mod cell;
mod cell_init;
mod errors;
mod formula;
mod forward;
mod index;
mod located;
mod pattern;
mod sequential;
mod shapes;
mod tensors;
mod types;

use proc_macro::TokenStream;

/// Makes a struct or an enum a cell.
#[proc_macro_derive(Cell, attributes(cell))]
pub fn derive_cell(input: TokenStream) -> TokenStream {
    cell::derive(&syn::parse_macro_input!(input)).into()
}

/// Lets a struct or an enum be a cell's input or output.
#[proc_macro_derive(Tensors, attributes(tensors))]
pub fn derive_tensors(input: TokenStream) -> TokenStream {
    tensors::derive(&syn::parse_macro_input!(input)).into()
}

/// Records a constructor's arguments in the local variable `init_args`, or a chained setter's call in the cell's own.
/// A cell's text runs `new`, and the setters in its `impl`.
#[proc_macro_attribute]
pub fn cell_init(options: TokenStream, item: TokenStream) -> TokenStream {
    cell_init::expand(options.into(), item.into()).into()
}

/// Implements `Forward` from a method `forward` with ordinary arguments. It goes on the cell's own `impl` block.
///
/// The input is the owned form of the one argument, or a tuple of them: `&T` is `T`, `&[T]` is `Vec<T>` and `&str` is
/// `String`, also inside an `Option` or a tuple. The cell gains a method `run` with the signature and the
/// visibility of `forward`, which is `call` with those arguments: it runs hooks and puts the path in errors.
///
/// | option | effect |
/// |---|---|
/// | `run = name` | another name for `run`, as a second `#[forward]` block of one cell needs |
/// | `crate = path` | where `layers-core` is, if it was renamed |
#[proc_macro_attribute]
pub fn forward(options: TokenStream, item: TokenStream) -> TokenStream {
    forward::expand(options.into(), item.into()).into()
}

/// Checks the shapes of a function's arguments and output, and lists them in its documentation:
/// `#[shapes(x: [n, t, self.width], mask: [n, t] -> [n, self.width])]`.
///
/// The function returns a `Result`. On unknown sizes, what only data can settle becomes a `Condition`.
///
/// | in a pattern | matches |
/// |---|---|
/// | `n` | one size throughout the contract, or the value of the argument `n` if that has no pattern |
/// | `3`, `self.width`, `self.fc.out_features()`, `WIDTH`, `{ any Rust }` | that size, read before the body runs |
/// | `2 * d`, `t + 1` | `+ - * / %` of those. Division rounds down |
/// | `_` | any one axis |
/// | `..`, `..batch` | any number of axes, which are the same wherever they have one name |
///
/// A pattern fits a `Tensor`, a `Param` or a `Buffer`, an `Option` of one if it is `Some`, and each item of a list.
/// A tuple takes a tuple of patterns, with `_` for a part that is not checked. `batch.image: [..]` checks a part of
/// an argument. `crate = path` among the arguments says where `layers-core` is, if it was renamed.
#[proc_macro_attribute]
pub fn shapes(contract: TokenStream, item: TokenStream) -> TokenStream {
    shapes::expand(contract.into(), item.into()).into()
}

/// Inside `layers-core`, gives a function's errors its caller's line. On an `impl` or a trait, it does so for each
/// public function with a body and a `Result`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn located(_: TokenStream, item: TokenStream) -> TokenStream {
    located::expand(item.into()).into()
}

/// The body of `layers_core::formula!`, which passes its own crate's path first.
#[doc(hidden)]
#[proc_macro]
pub fn formula(input: TokenStream) -> TokenStream {
    formula::expand(input.into()).into()
}

/// The body of `layers_core::sequential!`, which passes its own crate's path and the chained type first.
#[doc(hidden)]
#[proc_macro]
pub fn sequential(input: TokenStream) -> TokenStream {
    sequential::expand(input.into()).into()
}

/// The body of `layers_core::rearrange!`.
#[doc(hidden)]
#[proc_macro]
pub fn rearrange(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Rearrange, input.into()).into()
}

/// The body of `layers_core::reduce!`.
#[doc(hidden)]
#[proc_macro]
pub fn reduce(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Reduce, input.into()).into()
}

/// The body of `layers_core::repeat!`.
#[doc(hidden)]
#[proc_macro]
pub fn repeat(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Repeat, input.into()).into()
}

/// The body of `layers_core::einsum!`.
#[doc(hidden)]
#[proc_macro]
pub fn einsum(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Einsum, input.into()).into()
}

/// The body of `layers_core::index!`.
#[doc(hidden)]
#[proc_macro]
pub fn index(input: TokenStream) -> TokenStream {
    index::expand(input.into()).into()
}
