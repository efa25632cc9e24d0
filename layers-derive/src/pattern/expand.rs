//! A valid pattern as constant data, and the one call that takes it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;

use super::arguments::{Arguments, Kind};
use super::parse::{Axis, Pattern, Term};

pub(super) fn call(core: &TokenStream, pattern: &Pattern<'_>, arguments: &Arguments) -> TokenStream {
    let Arguments { kind, pattern: text, tensors, reduction, sizes } = arguments;
    let private = quote!(#core::__private);
    let mut axes: Vec<&Axis<'_>> = Vec::new();
    for axis in pattern.left().chain(pattern.right()) {
        if !axis.is_ellipsis() && !axes.contains(&axis) {
            axes.push(axis);
        }
    }
    let axis = |axis: &Axis<'_>| match axes.iter().position(|&it| it == axis) {
        Some(number) => quote!(#private::Term::Axis(#number)),
        None => quote!(#private::Term::Ellipsis),
    };
    let term = |term: &Term<'_>| {
        let parts = term.axes.iter().map(axis);
        if term.is_group { quote!(#private::Term::Group(&[#(#parts),*])) } else { quote!(#(#parts)*) }
    };
    let side = |terms: &Vec<Term<'_>>| {
        let terms = terms.iter().map(term);
        quote!(&[#(#terms),*])
    };
    let (name, names) = (kind.name(), axes.iter().map(|axis| axis.text));
    let (inputs, output) = (pattern.inputs.iter().map(side), side(&pattern.output));

    let numbers = axes.iter().enumerate().filter_map(|(number, axis)| Some((number, size(core, axis.size?))));
    let named = sizes.iter().filter_map(|(name, value)| {
        Some((axes.iter().position(|axis| name == axis.text)?, size(core, value)))
    });
    let sizes = numbers.chain(named).map(|(number, size)| quote!((#number, #size)));
    let tensors = tensors.iter().map(borrowed);
    let (function, reduction) = match kind {
        Kind::Reduce => (quote!(reduce), Some(quote!(&#reduction))),
        Kind::Rearrange | Kind::Repeat | Kind::Einsum => (quote!(evaluate), None),
    };
    quote! {
        #private::Pattern::#function(
            &#private::Pattern {
                name: #name,
                text: #text,
                axes: &[#(#names),*],
                inputs: &[#(#inputs),*],
                output: #output,
            },
            &[#(#tensors),*],
            &[#(#sizes),*],
            #reduction
        )
    }
}

/// A wrong type is reported at the user's expression, but lints still know that the macro wrote the `&`.
pub(crate) fn borrowed(tensor: impl ToTokens) -> TokenStream {
    quote_spanned!(Span::call_site().located_at(tensor.span())=> &(#tensor))
}

pub(crate) fn size(core: &TokenStream, value: impl ToTokens) -> TokenStream {
    quote!(#core::__private::AsSize::into_dim(#value))
}
