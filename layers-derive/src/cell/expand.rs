//! The impls of `Field` and `Module`, and the entry in the registry.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Ident, Member};

use super::model::{Cell, Derived, Field, FieldDefault, Named, Role, Variant, binding};
use super::{bounds, forward, parameters};
use crate::types::noted_steps;

pub(super) fn expand(cell: &Cell<'_>) -> TokenStream {
    let (ident, core, private) = (cell.ident, &cell.core, cell.private());
    let generics = bounds::structural(cell);
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let name = cell.literal_name().map_or_else(|| cell.name.to_token_stream(), |name| quote!(#name));
    let own_infos = quote!(<Self as #private::Field>::field_infos());
    let code = FieldCode { private: &private };

    let infos = cell.variants.iter().map(|variant| info(cell, &name, variant));
    let view = cell.match_self(|index, variant| {
        let parts = variant.fields.iter().enumerate().map(|(index, field)| code.part(index, field));
        quote!(#own_infos[#index].view(self, &[#(#parts),*]))
    });
    let view_mut = cell.match_self(|index, variant| {
        let parts = variant.fields.iter().enumerate().map(|(index, field)| code.part_mut(index, field));
        quote!(#own_infos[#index].view_mut(&mut [#(#parts),*]))
    });
    let copy = cell.match_self(|_, variant| variant.construct(|index, field| code.copy(&name, index, field)));
    let parameters = parameters::expand(cell);
    let build = cell.variants.iter().enumerate().map(|(index, variant)| {
        let info = quote!(&#own_infos[#index]);
        let value = variant.construct(|index, field| code.build(&info, index, field));
        match parameters {
            Some(_) => quote!(#index => { let __cell = #value; __builder.with_parameters(__node, __cell) }),
            None => quote!(#index => ::core::result::Result::Ok(#value),),
        }
    });
    let builders = cell.variants.iter().map(|variant| {
        let builders = variant.fields.iter().map(|field| code.builder(field));
        quote!(&[#(#builders),*])
    });
    let generic_fields =
        cell.fields().filter(|it| it.role == Role::Plain).map(|it| noted_steps(it.ty, &private));
    let has_default = |field: &Field<'_>| field.role != Role::Skip && field.default.is_some();
    let defaults = cell.fields().any(has_default).then(|| {
        let body = cell.match_self(|_, variant| {
            let fields = variant.fields.iter().enumerate().filter(|(_, field)| has_default(field));
            let visits = fields.map(|(index, field)| code.visit_default(index, field));
            quote!({ #(#visits)* })
        });
        quote!(#private::Question::Defaults(__visit) => #body,)
    });
    let skipped = cell.fields().any(|field| field.role == Role::Skip).then(|| {
        let body = cell.match_self(|_, variant| {
            let fields = variant.fields.iter().enumerate().filter(|(_, field)| field.role == Role::Skip);
            let visits = fields.map(|(index, field)| code.visit_skipped(index, field));
            quote!({ #(#visits)* })
        });
        quote!(#private::Question::Skipped(__visit) => #body,)
    });
    let options = cell
        .also
        .as_ref()
        .map(|method| quote! {
            #private::Question::Options(__options) => *__options = #method(self),
            #private::Question::Reader(__reader) => *__reader = ::core::option::Option::Some(#private::read_as::<Self>),
        });
    let arms: Vec<_> = [options, defaults, skipped, parameters.clone()].into_iter().flatten().collect();
    let answers = (!arms.is_empty()).then(|| {
        quote!(fn field_answer<'__a>(&'__a self, __question: #private::Question<'__a, '_>) { match __question { #(#arms)* _ => {} } })
    });
    let registration = registration(cell);
    let noted = (!cell.generics.params.is_empty()).then(|| quote!(.or_else(#private::noted_steps::<Self>)));
    let steps = quote!(<Self>::__CELL_STEPS #noted);
    let forward = forward::expand(cell);
    // Keeps a list of built-in layers out of users' errors. Their own code may have no prelude to name it by.
    let unlisted = super::is_built_in().then(|| quote!(#[diagnostic::do_not_recommend]));

    quote! {
        const _: () = {
            #[allow(unused_imports)]
            use #private::NoSteps as _;

            #[automatically_derived]
            #unlisted
            impl #impl_generics #private::Field for #ident #type_generics #where_clause {
                fn field_infos() -> &'static [#private::CellInfo] {
                    const { &[#(#infos),*] }
                }

                fn field_steps() -> ::core::option::Option<#private::Steps<Self>> {
                    #steps
                }

                fn field_view(&self) -> #private::View<'_> {
                    #view
                }

                fn field_view_mut(&mut self) -> #private::ViewMut<'_> {
                    #view_mut
                }

                #[inline(never)]
                fn field_copy(&self, __copier: &mut #private::Copier) -> Self {
                    #copy
                }

                #[inline(never)]
                fn field_build(__node: #private::NodeId, __builder: &mut #private::Builder<'_>) -> #core::Result<Self> {
                    if let ::core::option::Option::Some(__steps) = #steps {
                        if __builder.is_constructed(__node) {
                            return __builder.construct(__node, __steps);
                        }
                    }
                    #(#generic_fields)*
                    match __builder.cell(__node, #own_infos, const { &[#(#builders),*] })? {
                        #(#build)*
                        _ => #private::no_such_variant(),
                    }
                }

                #answers
            }

            #[automatically_derived]
            #unlisted
            impl #impl_generics #core::Module for #ident #type_generics #where_clause {}

            #forward
            #registration
        };
    }
}

/// What lets a box be rebuilt. Only `register!` can name the parameters of a generic cell.
fn registration(cell: &Cell<'_>) -> Option<TokenStream> {
    let (ident, private) = (cell.ident, cell.private());
    let entry = if cell.generics.params.is_empty() {
        quote!(Declared { name: ::core::option::Option::None, recipes: || #private::Probe::<#ident>::NEW.recipes() })
    } else {
        let (name, fields) = (cell.literal_name()?, cell.fields().map(Field::ident));
        quote!(Generic { name: #name, module_path: ::core::module_path!(), fields: &[#(#fields),*] })
    };
    Some(quote!(#private::submit! { #private::#entry }))
}

fn option(value: Option<TokenStream>) -> TokenStream {
    value.map_or_else(
        || quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
    )
}

fn texts(names: &[Named]) -> TokenStream {
    let texts = names.iter().map(|it| &it.text);
    quote!(&[#(#texts),*])
}

fn info(cell: &Cell<'_>, name: &TokenStream, variant: &Variant<'_>) -> TokenStream {
    let (private, [aliases, variant_aliases, removed]) =
        (cell.private(), [&cell.aliases, &variant.aliases, &variant.removed].map(|it| texts(it)));
    let variant_name = option(variant.name().map(|it| quote!(#it)));
    let attrs = option(variant.attrs.as_ref().map(|attrs| {
        let positions = attrs
            .iter()
            .filter_map(|named| variant.fields.iter().position(|field| field.ident() == named.text));
        quote!(&[#(#positions),*])
    }));
    let fields = variant.fields.iter().map(|field| {
        let (ident, name, flatten) = (field.ident(), field.name(), field.flatten);
        let ident = if matches!(field.member, Member::Named(_)) { ident.as_str() } else { "" };
        let (ty, has_default, aliases) = (field.ty, field.default.is_some(), texts(&field.aliases));
        let kind = option(match field.role {
            Role::Plain => Some(quote!(<#ty as #private::Field>::field_type)),
            Role::Arg => Some(quote!(#private::plain)),
            Role::Skip => None,
        });
        quote!(#private::FieldInfo { ident: #ident, name: #name, flatten: #flatten, ty: #kind, has_default: #has_default, aliases: #aliases })
    });
    let is_chain = matches!(cell.forward, Some((Derived::Chain | Derived::Residual, _)));
    quote! {
        #private::CellInfo {
            is_chain: #is_chain,
            name: #name,
            module_path: ::core::module_path!(),
            variant: #variant_name,
            attrs: #attrs,
            fields: &[#(#fields),*],
            aliases: #aliases,
            variant_aliases: #variant_aliases,
            removed: #removed,
        }
    }
}

/// The expression for one field in each method.
struct FieldCode<'a> {
    private: &'a TokenStream,
}

impl FieldCode<'_> {
    fn part(&self, index: usize, field: &Field<'_>) -> TokenStream {
        let (private, ty, value) = (self.private, field.ty, binding(index));
        match field.role {
            Role::Plain => quote!(<#ty as #private::Field>::field_part(#value)),
            Role::Arg => quote!(<#ty as #private::ArgField>::arg_part(#value)),
            Role::Skip => quote!(#private::Part::Skipped),
        }
    }

    fn visit_skipped(&self, index: usize, field: &Field<'_>) -> TokenStream {
        let (private, ty, value) = (self.private, field.ty, binding(index));
        let (name, states_default) = (field.ident(), field.default.is_some());
        quote! {
            __visit(#private::Skipped {
                index: #index,
                name: #name,
                type_name: ::core::any::type_name::<#ty>(),
                states_default: #states_default,
                is_default: &|| #private::Probe::<#ty>::NEW.is_default(#value),
                beginning: &|| #private::Probe::<#ty>::NEW.beginning(#value),
                contents: &|__visit| #private::Probe::<#ty>::NEW.contents(#value, __visit),
            });
        }
    }

    fn visit_default(&self, index: usize, field: &Field<'_>) -> TokenStream {
        let (ty, value) = (field.ty, binding(index));
        let (default, part) = (Self::default(field), self.part(index, field));
        quote!({
            let __make: fn() -> #ty = #default;
            let #value = &__make();
            __visit(#index, #part);
        })
    }

    fn part_mut(&self, index: usize, field: &Field<'_>) -> TokenStream {
        let (private, ty, value) = (self.private, field.ty, binding(index));
        option((field.role == Role::Plain).then(|| quote!(<#ty as #private::Field>::field_mut(#value))))
    }

    fn copy(&self, cell: &TokenStream, index: usize, field: &Field<'_>) -> TokenStream {
        let (private, ty, value) = (self.private, field.ty, binding(index));
        let probe = quote!(#private::Probe::<#ty>::NEW);
        match field.role {
            Role::Plain => quote!(<#ty as #private::Field>::field_copy(#value, __copier)),
            Role::Arg => quote!(<#ty as #private::ArgField>::arg_copy(#value, #probe.try_clone(#value))),
            Role::Skip => {
                let name = field.ident();
                let otherwise = match Self::default(field) {
                    Some(default) => quote!(#private::Stated::<#ty>(#default)),
                    None => quote! {
                        #private::Unstated { cell: #cell, field: #name, is_default: &|| #probe.is_default(#value) }
                    },
                };
                // The compiler reports a missing bound at this argument.
                let argument = Ident::new("__otherwise", Span::call_site().located_at(ty.span()));
                quote!({
                    let #argument = #otherwise;
                    #probe.copy_skipped(#value, __copier, #argument)
                })
            }
        }
    }

    fn build(&self, info: &TokenStream, index: usize, field: &Field<'_>) -> TokenStream {
        let (private, ty) = (self.private, field.ty);
        match (field.role, Self::default(field)) {
            (Role::Skip, None) => {
                quote!(__builder.absent(#info, #index, #private::Probe::<#ty>::NEW.try_default())?)
            }
            (_, default) => {
                let default = option(default);
                quote!(__builder.given::<#ty>(#index, #default))
            }
        }
    }

    fn builder(&self, field: &Field<'_>) -> TokenStream {
        let (private, ty) = (self.private, field.ty);
        option(match field.role {
            Role::Plain => Some(quote!(<#ty as #private::Field>::field_build_any)),
            Role::Arg => Some(quote!(<#ty as #private::ArgField>::arg_build)),
            Role::Skip => None,
        })
    }

    /// The function that gives the field's declared default.
    fn default(field: &Field<'_>) -> Option<TokenStream> {
        let ty = field.ty;
        field.default.as_ref().map(|default| match default {
            FieldDefault::Trait => quote!(<#ty as ::core::default::Default>::default),
            FieldDefault::Value(value) => quote!(|| -> #ty { #value }),
        })
    }
}
