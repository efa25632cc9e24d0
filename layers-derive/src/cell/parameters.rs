//! The generic parameters that a cell's saved fields do not show, and that files and fingerprints must name.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{GenericParam, Ident, Type};

use super::model::{Cell, Role};

/// The answer to that question, if the cell has such parameters.
pub(super) fn expand(cell: &Cell<'_>) -> Option<TokenStream> {
    let private = cell.private();
    let visits = cell.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Const(parameter) if mentions(cell.name.to_token_stream(), &parameter.ident) => None,
        GenericParam::Const(syn::ConstParam { ident, .. }) => {
            let name = ident.unraw().to_string();
            Some(quote!(__visit(#name, #private::Parameter::Const(&#ident));))
        }
        GenericParam::Type(syn::TypeParam { ident, .. }) => {
            let holders = |role| {
                let fields =
                    cell.fields().filter(move |it| it.role == role && holds(it.ty, ident, cell.ident));
                fields.map(|field| field.ty)
            };
            // An argument of no size, such as a unit struct, is saved as nothing.
            let (name, arguments) = (ident.unraw().to_string(), holders(Role::Arg));
            holders(Role::Plain).next().is_none().then(|| {
                quote! {
                    if #private::have_no_size(&[#(::core::mem::size_of::<#arguments>()),*]) {
                        __visit(#name, #private::Parameter::Type(::core::any::type_name::<#ident>()));
                    }
                }
            })
        }
        GenericParam::Lifetime(_) => None,
    });
    let visits: Vec<_> = visits.collect();
    (!visits.is_empty()).then(|| quote!(#private::Question::Parameters(__visit) => { #(#visits)* }))
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), name),
        token => matches!(token, TokenTree::Ident(it) if it == *name),
    })
}

/// Whether `ty` has a `parameter` other than in a `PhantomData`, an associated type or the cell `own` itself.
fn holds(ty: &Type, parameter: &Ident, own: &Ident) -> bool {
    struct Search<'a> {
        parameter: &'a Ident,
        own: &'a Ident,
        found: bool,
    }
    impl Visit<'_> for Search<'_> {
        fn visit_type_path(&mut self, ty: &syn::TypePath) {
            let is_marker = ty.path.segments.last().is_some_and(|last| last.ident == "PhantomData");
            let is_own = ty.path.segments.first().is_some_and(|first| first.ident == *self.own);
            if ty.qself.is_none() && !is_marker && !is_own {
                self.found |= ty.path.is_ident(self.parameter);
                visit::visit_type_path(self, ty);
            }
        }
    }
    let mut search = Search { parameter, own, found: false };
    search.visit_type(ty);
    search.found
}
