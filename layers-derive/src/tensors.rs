//! `#[derive(Tensors)]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, Ident, parse_quote};

use crate::attribute;
use crate::errors::Errors;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let mut core = attribute::default_crate();
    for setting in attribute::of_attributes(&input.attrs, "tensors", &mut errors) {
        if setting.name == "crate" {
            core = setting.crate_path(&mut errors).unwrap_or(core);
        } else {
            setting.unknown("`#[derive(Tensors)]`", &["crate"], &mut errors);
        }
    }

    let arms = |path: TokenStream, name: &Ident, fields: &Fields| {
        let (members, types): (Vec<_>, Vec<_>) =
            (fields.members().collect(), fields.iter().map(|field| &field.ty).collect());
        let values: Vec<_> = (0..members.len())
            .map(|index| format_ident!("__field{index}", span = Span::mixed_site()))
            .collect();
        let (pattern, name) = (quote!(#path { #(#members: ref #values),* }), name.to_string());
        let copy = quote! {
            #pattern => #path { #(#members: <#types as #core::Tensors>::map_tensors(#values, __replace)),* },
        };
        let parts = fields.iter().zip(&values).map(|(syn::Field { ident, ty, .. }, value)| {
            let part = quote!(<#ty as #core::Tensors>::__outline(#value, __outline));
            match ident.as_ref().map(|ident| ident.unraw().to_string()) {
                Some(field) => quote!(__outline.field(#field, &|__outline| #part)),
                None => part,
            }
        });
        let outline = quote! {
            #pattern => __outline.group(#name, &|__outline| {
                #(#parts;)*
            }),
        };
        (copy, outline)
    };
    let (copies, outlines): (TokenStream, TokenStream) = match &input.data {
        Data::Struct(data) => arms(quote!(Self), &input.ident, &data.fields),
        Data::Enum(data) => data
            .variants
            .iter()
            .map(|syn::Variant { ident, fields, .. }| arms(quote!(Self::#ident), ident, fields))
            .collect(),
        Data::Union(data) => {
            errors
                .at(data.union_token, "a union cannot be a cell's input or output; use a struct or an enum");
            Default::default()
        }
    };

    let mut generics = input.generics.clone();
    if let Some(lifetime) = generics.lifetimes().next() {
        errors.at(
            lifetime,
            "a cell's input or output cannot borrow; hold a `Tensor` itself, which is cheap to clone",
        );
        generics.make_where_clause().predicates.push(parse_quote!(Self: 'static));
    }
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(#core::Tensors)));
    let (ident, (impl_generics, type_generics, where_clause)) = (&input.ident, generics.split_for_impl());
    let [copy, outline] = [copies, outlines].map(|arms| {
        if errors.is_empty() { quote!(match *self { #arms }) } else { quote!(::core::unreachable!()) }
    });
    let errors = errors.into_tokens();
    quote! {
        #errors
        #[automatically_derived]
        impl #impl_generics #core::Tensors for #ident #type_generics #where_clause {
            fn map_tensors(&self, __replace: &mut dyn ::core::ops::FnMut(&#core::Tensor) -> #core::Tensor) -> Self {
                #copy
            }

            fn __outline(&self, __outline: &mut #core::__private::Outline) {
                #outline
            }
        }
    }
}
