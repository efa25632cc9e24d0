//! The impl of `Forward` that `chain`, `residual` or `delegate` asks for.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

use super::bounds;
use super::model::{Cell, Derived, Role, binding};

pub(super) fn expand(cell: &Cell<'_>) -> Option<TokenStream> {
    cell.forward.as_ref().map(|(derived, _)| match derived {
        Derived::Delegate => delegate(cell),
        _ => chain(cell, *derived == Derived::Residual),
    })
}

fn chain(cell: &Cell<'_>, is_residual: bool) -> TokenStream {
    let (core, private) = (&cell.core, cell.private());
    let generics =
        bounds::with(cell, |field| (field.role == Role::Plain).then(|| quote!(#private::ChainStep)));
    let chained = cell.match_self(|_, variant| {
        let steps = variant.fields.iter().enumerate().map(|(index, field)| {
            let (ty, name, layer) = (field.ty, field.ident(), binding(index));
            match field.role {
                Role::Plain => {
                    quote!(let __value = <#ty as #private::ChainStep>::chain_step(#layer, __value)?;)
                }
                Role::Skip => quote!(#private::Probe::<#ty>::NEW.require_no_layer(#layer, #name)?;),
                Role::Arg => quote!(),
            }
        });
        let result = if is_residual {
            quote!(#private::add_residual(__input, &__value))
        } else {
            quote!(::core::result::Result::Ok(__value))
        };
        quote!({
            let __value = ::core::clone::Clone::clone(__input);
            #(#steps)*
            #result
        })
    });
    let tensor = quote!(#core::Tensor);
    implement(cell, generics, &tensor, &tensor, &chained)
}

/// For any input and output that the layer of every variant has.
fn delegate(cell: &Cell<'_>) -> TokenStream {
    let core = &cell.core;
    let mut generics = bounds::with(cell, |_| None);
    generics.params.push(parse_quote!(__In: #core::Tensors));
    generics.params.push(parse_quote!(__Out: #core::Tensors));
    for ty in cell.fields().filter(|field| field.role == Role::Plain).map(|field| field.ty) {
        generics.make_where_clause().predicates.push(parse_quote!(#ty: #core::Forward<__In, __Out>));
    }
    let body = cell.match_self(|_, variant| {
        let layer = variant.fields.iter().position(|field| field.role == Role::Plain).map(binding);
        quote!(#core::Forward::<__In, __Out>::call(#layer, __input))
    });
    implement(cell, generics, &quote!(__In), &quote!(__Out), &body)
}

fn implement(
    cell: &Cell<'_>,
    mut generics: Generics,
    input: &TokenStream,
    output: &TokenStream,
    body: &TokenStream,
) -> TokenStream {
    let (ident, core) = (cell.ident, &cell.core);
    let structural = bounds::structural(cell).where_clause.into_iter().flat_map(|clause| clause.predicates);
    generics.make_where_clause().predicates.extend(structural);
    let ((impl_generics, _, where_clause), (_, type_generics, _)) =
        (generics.split_for_impl(), cell.generics.split_for_impl());
    quote! {
        #[automatically_derived]
        impl #impl_generics #core::Forward<#input, #output> for #ident #type_generics #where_clause {
            #[track_caller]
            fn forward(&self, __input: &#input) -> #core::Result<#output> {
                #body
            }
        }
    }
}
