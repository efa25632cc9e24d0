//! `#[cell_init]`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, Ident, ImplItemFn, Path, Token};

use crate::attribute::{self, Value};
use crate::errors::{Errors, suggestion};
use crate::flow::{Flow, Flows, bound_names};

/// The user's function always comes back, so that a mistake here breaks nothing else.
pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let Ok(mut function) = syn::parse2::<ImplItemFn>(item.clone()) else {
        let message =
            "`#[cell_init]` goes on a constructor: a function with a body, such as `fn new(..) -> Self`";
        let error = syn::Error::new(Span::call_site(), message).into_compile_error();
        return quote!(#error #item);
    };
    let (core, skipped) = read_options(options, &mut errors);
    let mut arguments = arguments(&function, &mut errors);

    let known: Vec<String> = arguments.iter().map(|(name, _)| name.unraw().to_string()).collect();
    for name in skipped.iter().filter(|name| !known.contains(&name.unraw().to_string())) {
        errors.at(
            name,
            format_args!("there is no argument `{name}`; {}", suggestion(&name.to_string(), &known)),
        );
    }
    arguments.retain(|(name, _)| !skipped.iter().any(|it| it.unraw() == name.unraw()));

    // The local takes the span of its use, so that it is visible in a body that a `macro_rules!` wrote.
    match find_local(function.block.to_token_stream()) {
        Some(local) => {
            let flows = Flows::of(&function.block);
            let recorded = arguments.iter().map(|(name, conditions)| {
                let (text, method) = (name.unraw().to_string(), Ident::new("text", Span::call_site().located_at(name.span())));
                let Flow { fields, escapes } = flows.of_argument(&text);
                let fields = fields.iter().map(|names| quote!(&[#(#names),*]));
                let flow = quote!(#core::__private::Flow { fields: &[#(#fields),*], escapes: #escapes });
                quote!(#(#conditions)* (#text, #core::__private::Probe::of(&#name).#method(&#name), #flow))
            });
            let converted = function.sig.inputs.iter().filter_map(conversion).filter_map(|(name, target)| {
                let (_, conditions) = arguments.iter().find(|(recorded, _)| recorded == name)?;
                let before = quote!(#(#conditions)* let #name: #target = ::core::convert::Into::into(#name););
                let after = quote! {
                    #(#conditions)* #[allow(unused_variables)] let #name = #core::__private::convertible(#name);
                };
                Some((before, after))
            });
            let (before, after): (TokenStream, TokenStream) = converted.unzip();
            let start: syn::Block = syn::parse_quote!({
                #before
                let #local = #core::__private::record([#(#recorded),*]);
                #after
            });
            seal_result(&mut function, &core);
            function.block.stmts.splice(..0, start.stmts);
        }
        None => errors.at(&function.sig.ident,
            "this constructor does not keep its recorded arguments; give the cell a field `init_args: InitArgs`, and fill it from the local variable: `Self { .., init_args }`"),
    }
    let errors = errors.into_tokens();
    quote!(#errors #function)
}

/// Shows the library the finished cell. Through a closure, so that this sees what a `return` or a `?` gives too.
fn seal_result(function: &mut ImplItemFn, core: &Path) {
    let syn::ReturnType::Type(_, output) = &function.sig.output else { return };
    let is_nameable = |token: TokenTree| !matches!(token, TokenTree::Ident(it) if it == "impl");
    if function.sig.asyncness.is_none() && output.to_token_stream().into_iter().all(is_nameable) {
        let body = &function.block;
        function.block = syn::parse_quote!({
            let __cell = #core::__private::construct(|| -> #output #body);
            #core::__private::Probe::of(&__cell).seal(&__cell);
            __cell
        });
    }
}

fn read_options(options: TokenStream, errors: &mut Errors) -> (Path, Vec<Ident>) {
    let (mut core, mut skipped) = (attribute::default_crate(), Vec::new());
    let settings = attribute::of_tokens(options, errors);
    for setting in attribute::once_each(settings, errors) {
        match (setting.name.to_string().as_str(), &setting.value) {
            ("crate", _) => core = setting.crate_path(errors).unwrap_or(core),
            ("skip", Value::List(names)) => {
                let names = Punctuated::<Ident, Token![,]>::parse_terminated.parse2(names.clone());
                skipped.extend(errors.keep(names).into_iter().flatten());
            }
            ("skip", _) => {
                errors.at(&setting.name, "`skip` needs the arguments to leave out, as in `skip(device)`")
            }
            _ => setting.unknown("`#[cell_init]`", &["skip", "crate"], errors),
        }
    }
    (core, skipped)
}

/// Each name that the arguments bind, with the argument's `#[cfg]`s.
fn arguments(function: &ImplItemFn, errors: &mut Errors) -> Vec<(Ident, Vec<Attribute>)> {
    let mut found = Vec::new();
    for input in &function.sig.inputs {
        // A builder's `build(self)` is a constructor too, but `self` is not an argument of the cell.
        let FnArg::Typed(typed) = input else { continue };
        for name in bound_names(&typed.pat) {
            if name == "init_args" {
                errors.at(
                    &name,
                    "`init_args` is the local that `#[cell_init]` makes; give this argument another name",
                );
            }
            found.push((name, typed.attrs.iter().filter(|it| it.path().is_ident("cfg")).cloned().collect()));
        }
    }
    found
}

/// The name and the `T` of an argument `name: impl Into<T>`, of which nothing can be read before it is converted.
fn conversion(input: &FnArg) -> Option<(&Ident, &syn::GenericArgument)> {
    let FnArg::Typed(syn::PatType { pat, ty, .. }) = input else { return None };
    let (syn::Pat::Ident(pattern), syn::Type::ImplTrait(ty)) = (&**pat, &**ty) else { return None };
    let syn::TypeParamBound::Trait(bound) = ty.bounds.first()? else { return None };
    let last = bound.path.segments.last()?;
    let syn::PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    let is_plain = pattern.mutability.is_none() && pattern.by_ref.is_none();
    (is_plain && ty.bounds.len() == 1 && last.ident == "Into")
        .then_some((&pattern.ident, generics.args.first()?))
}

/// The last `init_args`, which in `init_args: init_args` is the value.
fn find_local(tokens: TokenStream) -> Option<Ident> {
    let found = tokens.into_iter().filter_map(|token| match token {
        TokenTree::Ident(ident) if ident == "init_args" => Some(ident),
        TokenTree::Group(group) => find_local(group.stream()),
        _ => None,
    });
    found.last()
}
