//! The macros of Layers. Use them through `layers-core`, which documents them.

mod attribute;
mod cell;
mod cell_init;
mod errors;
mod index;
mod pattern;
mod sequential;
mod tensors;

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
