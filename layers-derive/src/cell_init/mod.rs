//! `#[cell_init]`.

pub(crate) mod flow;
mod steps;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, GenericArgument, Ident, ImplItemFn, Path, Token};

use self::flow::{Flow, Flows, bound_names};
use crate::attribute::{self, Value};
use crate::errors::{Errors, suggestion};
use crate::types::{bare, first_argument, is_nameable};

struct Options {
    core: Path,
    skipped: Vec<Ident>,
    /// Whether no items may stand beside the function, as in the `impl` of a trait.
    has_no_text: bool,
}

/// The user's function always comes back, so that a mistake here breaks nothing else.
pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let Ok(mut function) = syn::parse2::<ImplItemFn>(item.clone()) else {
        let message = "`#[cell_init]` goes on a constructor or a chained setter: a function with a body, such as `fn new(..) -> Self`";
        let error = syn::Error::new(Span::call_site(), message).into_compile_error();
        return quote!(#error #item);
    };
    let Options { core, skipped, has_no_text } = read_options(options, &mut errors);
    let mut arguments = arguments(&function, &mut errors);

    let known: Vec<String> = arguments.iter().map(|(name, _)| name.unraw().to_string()).collect();
    for name in skipped.iter().filter(|name| !known.contains(&name.unraw().to_string())) {
        errors.at(
            name,
            format_args!("there is no argument `{name}`; {}", suggestion(&name.to_string(), &known)),
        );
    }
    let withheld: Vec<_> =
        arguments.extract_if(.., |(name, _)| skipped.iter().any(|it| it.unraw() == name.unraw())).collect();

    let (name, flows) = (function.sig.ident.unraw().to_string(), Flows::of(&function.block));
    let receiver = function.sig.receiver().map(|it| it.self_token);
    let is_chained =
        function.sig.receiver().is_some_and(|it| !it.to_token_stream().to_string().contains('&'));
    // The local takes the span of its use, so that it is visible in a body that a `macro_rules!` wrote.
    let local =
        find_local(function.block.to_token_stream()).filter(|_| !(is_chained && flows.binds("init_args")));
    let has_steps = if local.is_some() { name == "new" && receiver.is_none() } else { is_chained };
    let steps = (has_steps && !has_no_text && errors.is_empty()).then(|| {
        steps::expand(&steps::Function {
            item: &function,
            core: &core,
            recorded: &arguments,
            skipped: &skipped,
        })
    });

    let private = quote!(#core::__private);
    let start = |local: &Ident, recorder: TokenStream, call: TokenStream| {
        recording(&function, [&arguments, &withheld], &flows, &private, (local, &recorder, &call))
    };
    match (local, &function.sig.output) {
        (Some(local), _) => {
            let call = if name == "new" { String::new() } else { format!("::{name}") };
            let start = start(&local, quote!(#private::record), quote!(#call));
            seal_result(&mut function, &core, &local);
            function.block.stmts.splice(..0, start.stmts);
        }
        (None, syn::ReturnType::Type(_, output)) if is_chained => {
            let (call, body) = (Ident::new("call", Span::mixed_site()), &function.block);
            let start = start(&call, quote!(#private::after_setter), quote!(&#receiver, ::core::concat!(".", #name))).stmts;
            function.block = syn::parse_quote!({
                #(#start)*
                <#output as #private::Chained<Self>>::with_init_args(#private::construct(|| -> #output #body), #call)
            });
        }
        _ if receiver.is_some() => errors.at(&function.sig.ident,
            "a setter with `#[cell_init]` takes `self` and gives it back, as in `fn hard(mut self) -> Self`"),
        _ => errors.at(&function.sig.ident,
            "this constructor does not keep its recorded arguments; give the cell a field `init_args: InitArgs`, and fill it from the local variable: `Self { .., init_args }`, or `Self { init_args, ..Self::new(..) }`"),
    }
    let steps = steps.filter(|_| errors.is_empty());
    let errors = errors.into_tokens();
    quote!(#errors #function #steps)
}

/// The statements that put the arguments in `local`, by a call of `recorder` whose first arguments are `call`.
fn recording(
    function: &ImplItemFn,
    [arguments, withheld]: [&[(Ident, Vec<Attribute>)]; 2],
    flows: &Flows,
    private: &TokenStream,
    (local, recorder, call): (&Ident, &TokenStream, &TokenStream),
) -> syn::Block {
    let recorded = arguments.iter().map(|(name, conditions)| {
        let (text, method) =
            (name.unraw().to_string(), Ident::new("text", Span::call_site().located_at(name.span())));
        let Flow { fields, escapes } = flows.of_argument(&text);
        let fields = fields.iter().map(|names| quote!(&[#(#names),*]));
        let flow = quote!(#private::Flow { fields: &[#(#fields),*], escapes: #escapes });
        quote!(#(#conditions)* (#text, #private::Probe::of(&#name).#method(&#name), #flow))
    });
    let recorded = recorded.chain(withheld.iter().map(|(name, conditions)| {
        quote!(#(#conditions)* ("", #private::Probe::of(&#name).withheld(&#name), #private::Flow::UNKNOWN))
    }));
    let converted = function.sig.inputs.iter().filter_map(conversion).filter_map(|(name, target)| {
        let (_, conditions) = arguments.iter().find(|(recorded, _)| recorded == name)?;
        let before = quote!(#(#conditions)* let #name: #target = ::core::convert::Into::into(#name););
        let after =
            quote!(#(#conditions)* #[allow(unused_variables)] let #name = #private::convertible(#name););
        Some((before, after))
    });
    let (before, after): (TokenStream, TokenStream) = converted.unzip();
    syn::parse_quote!({
        #before
        let #local = #recorder(#call, ::std::vec![#(#recorded),*]);
        #after
    })
}

/// Shows the library the finished cell. Through a closure, so that this sees what a `return` or a `?` gives too.
fn seal_result(function: &mut ImplItemFn, core: &Path, local: &Ident) {
    let syn::ReturnType::Type(_, output) = &function.sig.output else { return };
    if function.sig.asyncness.is_none() && is_nameable(output.to_token_stream()) {
        let body = &function.block;
        function.block = syn::parse_quote!({
            let __recorded = ::core::clone::Clone::clone(&#local);
            let mut __cell = #core::__private::construct(|| -> #output #body);
            #core::__private::Probe::of(&__cell).seal(&mut __cell, &__recorded);
            __cell
        });
    }
}

fn read_options(options: TokenStream, errors: &mut Errors) -> Options {
    let (mut core, mut skipped, mut has_no_text) = (attribute::default_crate(), Vec::new(), false);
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
            ("no_text", _) => {
                setting.flag(errors);
                has_no_text = true;
            }
            _ => setting.unknown("`#[cell_init]`", &["skip", "no_text", "crate"], errors),
        }
    }
    Options { core, skipped, has_no_text }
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
            found.push((name, conditions(&typed.attrs)));
        }
    }
    found
}

fn conditions(attributes: &[Attribute]) -> Vec<Attribute> {
    attributes.iter().filter(|it| it.path().is_ident("cfg")).cloned().collect()
}

/// The name and the `T` of an argument `name: impl Into<T>`, of which nothing can be read before it is converted.
fn conversion(input: &FnArg) -> Option<(&Ident, &GenericArgument)> {
    let FnArg::Typed(syn::PatType { pat, ty, .. }) = input else { return None };
    let (syn::Pat::Ident(pattern), syn::Type::ImplTrait(ty)) = (&**pat, bare(ty)) else { return None };
    let syn::TypeParamBound::Trait(bound) = ty.bounds.first()? else { return None };
    let is_plain = pattern.mutability.is_none() && pattern.by_ref.is_none() && ty.bounds.len() == 1;
    is_plain.then_some((&pattern.ident, first_argument(&bound.path, "Into")?))
}

/// The last `init_args` that is a variable, and no field.
fn find_local(tokens: TokenStream) -> Option<Ident> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is = |at: usize, mark| matches!(tokens.get(at), Some(TokenTree::Punct(it)) if it.as_char() == mark);
    tokens.iter().enumerate().rev().find_map(|(at, token)| match token {
        TokenTree::Ident(ident)
            if ident == "init_args" && !is(at.wrapping_sub(1), '.') && !is(at + 1, ':') =>
        {
            Some(ident.clone())
        }
        TokenTree::Group(group) => find_local(group.stream()),
        _ => None,
    })
}
