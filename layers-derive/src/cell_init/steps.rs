//! The items beside `new` and each recorded setter that let a text run them.
//!
//! An attribute on a method cannot name the type, so it cannot register anything. The derive finds `new` by a
//! constant of a fixed name. It cannot know the setters' names, so these functions are numbered as they are expanded,
//! and each lists its neighbours: those of one `impl` form an unbroken run.

use std::sync::atomic::{AtomicUsize, Ordering};

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, FnArg, Ident, ImplItemFn, Path, Type, TypeParamBound, parse_quote};

use super::conditions;
use crate::types::{bare, content, first_argument, noted_steps};

static NUMBERS: AtomicUsize = AtomicUsize::new(1);

pub(super) struct Function<'a> {
    pub(super) item: &'a ImplItemFn,
    pub(super) core: &'a Path,
    /// With their `#[cfg]`s.
    pub(super) recorded: &'a [(Ident, Vec<Attribute>)],
    pub(super) skipped: &'a [Ident],
}

pub(super) fn expand(function: &Function<'_>) -> TokenStream {
    let (core, number) = (function.core, NUMBERS.fetch_add(1, Ordering::Relaxed));
    let (private, step) = (quote!(#core::__private), step(function));
    let [before, own, after] = [number - 1, number, number + 1].map(|it| format_ident!("__cell_step_{it}"));
    let steps = quote!(::std::vec::Vec<#private::Step<Self>>);
    let ends = quote! {
        trait __End: ::core::marker::Sized {
            fn #before(_: &mut #steps, _: ::core::primitive::bool) {}
            fn #after(_: &mut #steps, _: ::core::primitive::bool) {}
        }
        impl<T> __End for T {}
    };
    let hidden = quote!(#[doc(hidden)] #[allow(dead_code, deprecated, unreachable_code)]);
    if function.item.sig.receiver().is_some() {
        return quote! {
            #hidden
            pub fn #own(__steps: &mut #steps, __is_onward: ::core::primitive::bool) {
                #ends
                __steps.push(#step);
                if __is_onward { Self::#after(__steps, true) } else { Self::#before(__steps, false) }
            }
        };
    }
    quote! {
        #hidden
        pub const __CELL_STEPS: ::core::option::Option<#private::Steps<Self>> = ::core::option::Option::Some(|| {
            #ends
            let mut __steps: #steps = ::std::vec![#step];
            Self::#before(&mut __steps, false);
            Self::#after(&mut __steps, true);
            __steps
        });

        // It comes before the method of `Module`, and has this `impl`'s bounds, which the derive may lack.
        #hidden
        pub fn from_init_args(text: &::core::primitive::str) -> #core::Result<Self>
        where
            for<'__any> Self: #core::Module,
        {
            #private::note_steps(Self::__CELL_STEPS);
            <Self as #core::Module>::from_init_args(text)
        }
    }
}

fn step(function: &Function<'_>) -> TokenStream {
    let (core, name) = (function.core, function.item.sig.ident.unraw().to_string());
    let parameters = function.recorded.iter().map(|(name, conditions)| {
        let name = name.unraw().to_string();
        quote!(#(#conditions)* #name)
    });
    let body = call(function).unwrap_or_else(|why| {
        let why = format!("a text cannot run `{name}`, as {why}");
        quote!(__arguments.refuse(&#why))
    });
    quote!(#core::__private::Step { name: #name, parameters: &[#(#parameters),*], run: |__cell, __arguments| { #body } })
}

/// Reads the arguments and calls the function, or gives the end of a sentence on why that cannot be.
fn call(Function { item, core, skipped, .. }: &Function<'_>) -> Result<TokenStream, String> {
    let (signature, private) = (&item.sig, quote!(#core::__private));
    if let Some(name) = skipped.first() {
        return Err(format!("it skips its argument `{name}`"));
    }
    let syn::ReturnType::Type(_, output) = &signature.output else { return Err("it gives nothing".into()) };
    if !is_plain(output.to_token_stream(), signature) || signature.asyncness.is_some() {
        return Err("it gives no `Self`".into());
    }
    let (mut reads, mut values, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
    for (index, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(typed) = input else {
            values.push(quote!(#private::receiver(__cell)));
            continue;
        };
        let syn::Pat::Ident(syn::PatIdent { ident: name, .. }) = &*typed.pat else {
            return Err("one of its arguments is a pattern".into());
        };
        let value = format_ident!("__value{index}", span = Span::mixed_site());
        let (ty, passed) = owned(&typed.ty, &value, signature, &mut chosen)
            .filter(|(ty, _)| is_plain(ty.to_token_stream(), signature))
            .ok_or_else(|| format!("the type of its argument `{name}` has no text form"))?;
        let conditions = conditions(&typed.attrs);
        reads.extend(conditions.is_empty().then(|| noted_steps(&ty, &private)));
        reads.push(
            quote!(#(#conditions)* let #value = __arguments.next(#private::Probe::<#ty>::NEW.reader())?;),
        );
        values.push(quote!(#(#conditions)* #passed));
    }
    let is_open = signature.generics.type_params().any(|it| !chosen.contains(&it.ident));
    if is_open
        || signature.generics.const_params().next().is_some()
        || signature.generics.where_clause.is_some()
    {
        return Err("it is generic".into());
    }
    if signature
        .to_token_stream()
        .into_iter()
        .any(|token| matches!(token, TokenTree::Ident(it) if it == "unsafe"))
    {
        return Err("it is `unsafe`".into());
    }
    let name = &signature.ident;
    Ok(quote! {
        #(#reads)*
        let __made = Self::#name(#(#values),*);
        #private::Probe::beside::<Self>(&__made).made(__made, __arguments)
    })
}

/// The type to read for an argument of type `ty`, and what to pass, given the `value` that was read. A generic
/// parameter that this settles is added to `chosen`.
fn owned(
    ty: &Type,
    value: &Ident,
    signature: &syn::Signature,
    chosen: &mut Vec<Ident>,
) -> Option<(Type, TokenStream)> {
    let parameter = |path: &Path| signature.generics.type_params().find(|it| path.is_ident(&it.ident));
    let is_borrowed = |it: &syn::TypeReference| {
        it.mutability.is_none()
            && it.lifetime.as_ref().is_none_or(|name| {
                name.ident == "_" || signature.generics.lifetimes().any(|own| own.lifetime == *name)
            })
    };
    if let Type::Path(path) = bare(ty)
        && let Some(parameter) = parameter(&path.path)
    {
        chosen.push(parameter.ident.clone());
        return Some((implementor(parameter.bounds.iter())?, quote!(#value)));
    }
    match (bare(ty), content(ty, "Option")) {
        (Type::Reference(reference), _) if is_borrowed(reference) => {
            let (inner, _) = owned(&reference.elem, value, signature, chosen)?;
            (!matches!(&*reference.elem, Type::Reference(_)))
                .then(|| (parse_quote!(::std::boxed::Box<#inner>), quote!(&*#value)))
        }
        (Type::ImplTrait(bounds), _) => Some((implementor(bounds.bounds.iter())?, quote!(#value))),
        (_, Some(Type::Reference(inner))) if is_borrowed(inner) => {
            let inner = &inner.elem;
            Some((parse_quote!(::core::option::Option<::std::boxed::Box<#inner>>), quote!(#value.as_deref())))
        }
        _ => Some((ty.clone(), quote!(#value))),
    }
}

/// The type that a text gives for an `impl` of these bounds.
fn implementor<'a>(bounds: impl Iterator<Item = &'a TypeParamBound>) -> Option<Type> {
    let traits =
        bounds.filter_map(|it| if let TypeParamBound::Trait(bound) = it { Some(&bound.path) } else { None });
    let traits: Vec<_> = traits.filter(|path| !path.is_ident("Send") && !path.is_ident("Sync")).collect();
    let [only] = traits[..] else { return None };
    let name = only.segments.last()?.ident.to_string();
    let tokens = match (name.as_str(), first_argument(only, &name)) {
        ("Forward" | "Module", _) => quote!(::std::boxed::Box<dyn #only>),
        ("Into", Some(target)) => quote!(#target),
        ("AsRef", Some(target)) => quote!(::std::boxed::Box<#target>),
        ("PerAxis", Some(axes)) => quote!([::core::primitive::usize; #axes]),
        _ => return None,
    };
    syn::parse2(tokens).ok()
}

/// Whether a type can be named outside the function, and borrows nothing.
fn is_plain(tokens: TokenStream, signature: &syn::Signature) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    tokens.iter().enumerate().all(|(at, token)| {
        let is_static = |at: usize| matches!(tokens.get(at), Some(TokenTree::Ident(it)) if it == "static");
        match token {
            TokenTree::Group(group) => is_plain(group.stream(), signature),
            TokenTree::Ident(it) => {
                it != "impl" && signature.generics.type_params().all(|own| own.ident != *it)
            }
            TokenTree::Punct(it) if it.as_char() == '&' => is_static(at + 2),
            TokenTree::Punct(it) => it.as_char() != '\'' || is_static(at + 1),
            TokenTree::Literal(_) => true,
        }
    })
}
