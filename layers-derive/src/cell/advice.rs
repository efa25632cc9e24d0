//! What explains `self.fc(x)`: a method for each field, which no type has, but which the compiler then describes.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::Member;

use super::model::{Cell, Role};

/// The trait stands beside the cell, since it must be in scope in `forward`.
pub(super) fn expand(cell: &Cell<'_>) -> Option<TokenStream> {
    let fields = cell.fields().filter(|field| field.role == Role::Plain);
    let names = fields.filter_map(|field| match field.member.clone() {
        Member::Named(mut name) => {
            // Keeps lints about the method off the user's field.
            name.set_span(Span::call_site());
            Some(name)
        }
        Member::Unnamed(_) => None,
    });
    let names: Vec<_> = names.collect();
    let (name, private) =
        (format_ident!("__FieldsOf{}", cell.ident, span = Span::call_site()), cell.private());
    (!cell.is_enum && !names.is_empty() && !super::is_built_in()).then(|| {
        quote! {
            trait #name: ::core::marker::Sized {
                #(fn #names(self) {})*
            }

            impl<__T: #private::UseCallOnTheField> #name for &mut __T {}
        }
    })
}
