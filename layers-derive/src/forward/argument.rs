//! An argument of `forward`, and the owned type that stands for it in the input of `Forward`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Index, Path, Type};

use crate::errors::Errors;
use crate::types::{bare, content};

/// How a type borrows.
pub(super) enum Form {
    Owned(TokenStream),
    /// `&T`
    Reference(TokenStream),
    /// `&[T]`
    Slice(TokenStream),
    /// `&str`
    Text,
    Option(Box<Self>),
    Tuple(Vec<Self>),
}

impl Form {
    pub(super) fn of(ty: &Type, core: &Path, errors: &mut Errors) -> Self {
        match bare(ty) {
            Type::Reference(reference) => {
                if let Some(token) = reference.mutability {
                    errors.at(
                        token,
                        "`forward` cannot change an argument; borrow it with `&`, and return the new value",
                    );
                }
                match bare(&reference.elem) {
                    Type::Slice(slice) => Self::Slice(checked(&slice.elem, core, errors)),
                    Type::Path(path) if path.path.is_ident("str") => match &reference.lifetime {
                        Some(lifetime) if lifetime.ident == "static" => Self::Owned(ty.to_token_stream()),
                        _ => Self::Text,
                    },
                    target => Self::Reference(checked(target, core, errors)),
                }
            }
            Type::Tuple(tuple) if !tuple.elems.is_empty() => {
                Self::Tuple(tuple.elems.iter().map(|ty| Self::of(ty, core, errors)).collect())
            }
            ty => match content(ty, "Option") {
                Some(content) => Self::Option(Box::new(Self::of(content, core, errors))),
                None => Self::Owned(checked(ty, core, errors)),
            },
        }
    }

    pub(super) fn owned_type(&self) -> TokenStream {
        match self {
            Self::Owned(ty) | Self::Reference(ty) => ty.clone(),
            Self::Slice(item) => quote!(::std::vec::Vec<#item>),
            Self::Text => quote!(::std::string::String),
            Self::Option(content) => {
                let content = content.owned_type();
                quote!(::core::option::Option<#content>)
            }
            Self::Tuple(parts) => {
                let parts = parts.iter().map(Self::owned_type);
                quote!((#(#parts,)*))
            }
        }
    }

    /// The types in it that are the user's to make `Tensors`.
    pub(super) fn leaves(&self) -> Vec<&TokenStream> {
        match self {
            Self::Owned(ty) | Self::Reference(ty) | Self::Slice(ty) => vec![ty],
            Self::Text => Vec::new(),
            Self::Option(content) => content.leaves(),
            Self::Tuple(parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// From the argument `value` to its owned type.
    pub(super) fn own(&self, value: &TokenStream, core: &Path) -> TokenStream {
        match self {
            Self::Owned(_) => value.clone(),
            Self::Reference(ty) => quote!(#core::__private::owned::<#ty>(#value)),
            Self::Slice(item) => quote!(#core::__private::owned_list::<#item>(#value)),
            Self::Text => quote!(::std::borrow::ToOwned::to_owned(#value)),
            Self::Option(content) => mapped(value, |it| content.own(it, core)),
            Self::Tuple(parts) => each_part(parts, |part, index| part.own(&quote!(#value.#index), core)),
        }
    }

    /// From a reference to the owned type to the argument.
    pub(super) fn lend(&self, value: &TokenStream, core: &Path) -> TokenStream {
        match self {
            Self::Owned(ty) => quote!(#core::__private::owned::<#ty>(#value)),
            Self::Reference(_) => value.clone(),
            Self::Slice(_) => quote!(#value.as_slice()),
            Self::Text => quote!(#value.as_str()),
            Self::Option(content) => mapped(&quote!(#value.as_ref()), |it| content.lend(it, core)),
            Self::Tuple(parts) => each_part(parts, |part, index| part.lend(&quote!((&#value.#index)), core)),
        }
    }
}

fn mapped(option: &TokenStream, convert: impl Fn(&TokenStream) -> TokenStream) -> TokenStream {
    let content = quote_spanned!(Span::mixed_site()=> __content);
    let converted = convert(&content);
    quote!(#option.map(|#content| #converted))
}

fn each_part(parts: &[Form], convert: impl Fn(&Form, Index) -> TokenStream) -> TokenStream {
    let parts = parts.iter().enumerate().map(|(index, part)| convert(part, index.into()));
    quote!((#(#parts,)*))
}

/// `ty` if it can be an input or an output. If not, `Tensor`, so that the mistake gives no second message.
pub(super) fn checked(ty: &Type, core: &Path, errors: &mut Errors) -> TokenStream {
    let Some(fault) = fault(ty.to_token_stream()) else { return ty.to_token_stream() };
    errors.at(ty, fault);
    quote_spanned!(ty.span()=> #core::Tensor)
}

fn fault(tokens: TokenStream) -> Option<&'static str> {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_borrow = match token {
            TokenTree::Ident(word) if word == "impl" => {
                return Some("a cell's input or output has one type; name it in place of `impl`");
            }
            TokenTree::Group(group) => match fault(group.stream()) {
                None => false,
                found => return found,
            },
            TokenTree::Punct(punct) => match (punct.as_char(), tokens.peek().map(ToString::to_string)) {
                ('&', next) => next.is_none_or(|next| next != "'"),
                ('\'', next) => next.is_none_or(|next| next != "static"),
                _ => false,
            },
            _ => false,
        };
        if is_borrow {
            return Some(
                "this cannot borrow: only an argument can, as `&T`, `&[T]`, or an `Option` or a tuple of those; hold a `Tensor` itself, which is cheap to clone",
            );
        }
    }
    None
}
