//! Reading the signature of `forward`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{
    FnArg, GenericParam, Ident, Pat, Path, ReceiverKind, ReturnType, Safety, Type, WherePredicate,
    parse_quote,
};

use super::argument::{Form, checked};
use crate::errors::Errors;
use crate::types::content;

/// The longest tuple that is `Tensors`.
const MOST_ARGUMENTS: usize = 8;

pub(super) struct Signature {
    pub(super) arguments: Vec<Argument>,
    pub(super) output: TokenStream,
}

pub(super) struct Argument {
    pub(super) name: Ident,
    pub(super) ty: Type,
    pub(super) form: Form,
}

impl Signature {
    pub(super) fn read(signature: &syn::Signature, core: &Path, errors: &mut Errors) -> Self {
        check_kind(signature, errors);
        let typed = signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        });
        let mut arguments = Vec::new();
        for (index, typed) in typed.enumerate() {
            if index == MOST_ARGUMENTS {
                errors.at(typed, format_args!("`forward` takes at most {MOST_ARGUMENTS} arguments; group some in a struct with `#[derive(Tensors)]`"));
            }
            for condition in typed.attrs.iter().filter(|it| it.path().is_ident("cfg")) {
                errors.at(condition, "put `#[cfg]` on the whole of `forward`, whose arguments are one type");
            }
            let mut name = match &*typed.pat {
                Pat::Ident(pattern) => pattern.ident.clone(),
                _ => format_ident!("argument_{index}"),
            };
            name.set_span(Span::mixed_site().located_at(typed.pat.span()));
            arguments.push(Argument {
                name,
                ty: (*typed.ty).clone(),
                form: Form::of(&typed.ty, core, errors),
            });
        }
        arguments.truncate(MOST_ARGUMENTS);

        let (place, output) = match &signature.output {
            ReturnType::Type(_, ty) => (ty.to_token_stream(), content(ty, "Result")),
            ReturnType::Default => (signature.ident.to_token_stream(), None),
        };
        if output.is_none() {
            errors.at(place, "`forward` returns a `Result` of its output, as in `-> Result<Tensor>`");
        }
        Self {
            arguments,
            output: output.map_or_else(|| quote!(#core::Tensor), |ty| checked(ty, core, errors)),
        }
    }

    /// That each type other than `Tensor` is `Tensors`. With `for`, one that is not is no error where this is written.
    pub(super) fn bounds(&self, core: &Path) -> Vec<WherePredicate> {
        let types = self.arguments.iter().flat_map(|it| it.form.leaves()).chain([&self.output]);
        types
            .filter(|ty| ty.to_string() != "Tensor")
            .map(|ty| parse_quote!(for<'__any> #ty: #core::Tensors))
            .collect()
    }

    /// What `each` gives for the one argument, or a tuple of that for any other number.
    pub(super) fn packed(&self, each: impl Fn(&Argument) -> TokenStream) -> TokenStream {
        match &self.arguments.iter().map(each).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            parts => quote!((#(#parts),*)),
        }
    }
}

fn check_kind(signature: &syn::Signature, errors: &mut Errors) {
    match signature.receiver() {
        Some(receiver) if matches!(receiver.kind, ReceiverKind::Reference(_, _, None)) => {}
        Some(receiver) => {
            errors.at(receiver, "`forward` takes `&self`; keep what a call changes in a `Buffer`")
        }
        None => errors.at(&signature.ident, "`forward` takes `&self` first"),
    }
    if let Some(token) = signature.asyncness {
        errors.at(token, "`forward` cannot be `async`");
    }
    if let Safety::Unsafe(token) = signature.safety {
        errors.at(token, "`forward` cannot be `unsafe`, since `call` is not");
    }
    for parameter in signature.generics.params.iter().filter(|it| !matches!(it, GenericParam::Lifetime(_))) {
        errors.at(parameter, "`forward` cannot have a parameter of its own; put it on the cell, or write `impl Forward` by hand");
    }
}
