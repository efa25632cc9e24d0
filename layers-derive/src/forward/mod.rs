//! `#[forward]`.
//!
//! The user's method keeps its body under a private name, so that no `forward(a, b)` is left to call in place of
//! `run`, which would skip the hooks.

mod argument;
mod signature;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::Parse;
use syn::spanned::Spanned;
use syn::{Ident, ImplItem, ImplItemFn, ItemImpl, Meta, Path, Visibility, parse_quote};

use self::signature::{Argument, Signature};
use crate::attribute;
use crate::errors::{Errors, nearest};
use crate::shapes;

/// How the private name begins.
pub(crate) const BODY: &str = "__forward_";

struct Options {
    core: Path,
    run: Ident,
}

/// The user's block always comes back, so that a mistake here breaks nothing else.
pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let options = read_options(options, &mut errors);
    let expanded = match syn::parse2::<ItemImpl>(item.clone()) {
        Ok(ItemImpl { trait_: Some((name, _)), .. }) => {
            errors.at(name, "`#[forward]` writes the impl of the trait; put it on the cell's own block, as in `impl Net { .. }`");
            item
        }
        Ok(block) => expand_block(block, &options, &mut errors),
        Err(_) => {
            errors.at(TokenStream::new(), "`#[forward]` goes on the `impl` block that holds `fn forward`");
            item
        }
    };
    let errors = errors.into_tokens();
    quote!(#errors #expanded)
}

fn read_options(tokens: TokenStream, errors: &mut Errors) -> Options {
    let mut options = Options { core: attribute::default_crate(), run: format_ident!("run") };
    let settings = attribute::of_tokens(tokens, errors);
    for setting in attribute::once_each(settings, errors) {
        match setting.name.to_string().as_str() {
            "crate" => options.core = setting.crate_path(errors).unwrap_or(options.core),
            "run" => options.run = setting.parsed(Ident::parse, "step", errors).unwrap_or(options.run),
            _ => setting.unknown("`#[forward]`", &["run", "crate"], errors),
        }
    }
    options
}

fn expand_block(mut block: ItemImpl, options: &Options, errors: &mut Errors) -> TokenStream {
    let mut items = std::mem::take(&mut block.items);
    let (mut generated, mut others) = (Vec::new(), Vec::new());
    for item in &mut items {
        let ImplItem::Fn(method) = item else { continue };
        // There may be several, under different `#[cfg]`s.
        if method.sig.ident == "forward" {
            generated.push(expand_method(&block, method, options, errors));
        } else {
            others.push(method.sig.ident.clone());
        }
    }
    if generated.is_empty() {
        match others.iter().find(|name| nearest(&name.to_string(), &["forward"]).is_some()) {
            Some(name) => errors.at(name, "this block has no `fn forward`; did you mean it here?"),
            None => errors.at(&block.self_ty, "this block has no `fn forward(&self, ..)`"),
        }
    }
    let (mut runs, impls): (Vec<_>, TokenStream) = generated.into_iter().unzip();
    if let Some(taken) = others.iter().find(|name| **name == options.run).filter(|_| !runs.is_empty()) {
        errors.at(taken, format_args!("`#[forward]` writes a method `{taken}`; rename this one, or that one with `#[forward(run = name)]`"));
        runs.clear();
    }
    block.items = items.into_iter().chain(runs.into_iter().map(ImplItem::Verbatim)).collect();
    quote!(#block #impls)
}

/// Makes `method` the private body, and gives the method `run` and the impl of `Forward`.
fn expand_method(
    block: &ItemImpl,
    method: &mut ImplItemFn,
    Options { core, run }: &Options,
    errors: &mut Errors,
) -> (TokenStream, TokenStream) {
    let mut mistakes = Errors::default();
    let signature = Signature::read(&method.sig, core, &mut mistakes);
    let is_sound = mistakes.is_empty();
    errors.append(mistakes);
    let section = share_contracts(method, core);
    if method.sig.generics.params.len() > method.sig.generics.lifetimes().count() {
        return Default::default();
    }

    let (input, output) = (signature.packed(|it| it.form.owned_type()), &signature.output);
    let attributes = |name| method.attrs.iter().filter(move |it| it.path().is_ident(name));
    let (conditions, docs) = (attributes("cfg"), attributes("doc"));
    let (conditions, docs) = (quote!(#(#conditions)*), quote!(#(#docs)*));
    let (visibility, generics) = (method.vis.clone(), method.sig.generics.clone());

    let assumed = if is_sound { signature.bounds(core) } else { Vec::new() };

    let (mut run_body, forward_body) = if is_sound {
        let body = format_ident!("{BODY}{run}", span = method.sig.ident.span());
        let owned = signature.packed(|it| it.form.own(&it.name.to_token_stream(), core));
        let lent = signature.arguments.iter().map(|it| it.form.lend(&it.name.to_token_stream(), core));
        // A `Result` with another error is then reported where it is written.
        let call = quote_spanned!(Span::call_site().located_at(method.sig.output.span())=> Self::#body(self, #(#lent),*));
        make_private(method, body);
        (quote!(#core::__private::call_layer::<#input, #output>(self, &#owned)), call)
    } else {
        (quote!(::core::unreachable!()), quote!(::core::unreachable!()))
    };

    let arguments = signature.arguments.iter().map(|Argument { name, ty, .. }| quote!(#name: #ty));
    let arguments = quote!(&self, #(#arguments),*);
    let bounds = &generics.where_clause;
    // All else assumes the bounds and one call proves them, so a type that is not `Tensors` gives one error.
    let inner = (!assumed.is_empty()).then(|| {
        let span = Span::call_site().located_at(method.sig.ident.span());
        let (name, mut generics) = (format_ident!("__{run}", span = span), generics.clone());
        generics.make_where_clause().predicates.extend(assumed.clone());
        let (bounds, names) = (&generics.where_clause, signature.arguments.iter().map(|it| &it.name));
        let body = std::mem::replace(&mut run_body, quote_spanned!(span=> Self::#name(self, #(#names),*)));
        quote!(#conditions #[track_caller] fn #name #generics(#arguments) -> #core::Result<#output> #bounds { #body })
    });
    let run = quote! {
        #inner
        #conditions
        /// Runs `forward` as `call` does, with any hooks and with the path in an error.
        #section
        #[allow(dead_code)]
        #[track_caller]
        #visibility fn #run #generics(#arguments) -> #core::Result<#output> #bounds {
            #run_body
        }
    };
    let mut cell_generics = block.generics.clone();
    cell_generics.make_where_clause().predicates.extend(assumed);
    let (cell, (impl_generics, _, where_clause)) = (&block.self_ty, cell_generics.split_for_impl());
    let names = signature.packed(|it| it.name.to_token_stream());
    // The derive declares a layer from a tensor to a tensor, and only `register!` can name generic parameters.
    let is_usual = [input.to_string(), output.to_string()] == ["Tensor", "Tensor"];
    let declaration = (is_sound && !is_usual && block.generics.params.is_empty()).then(|| {
        let probe = quote!(#core::__private::Probe::<(#cell, #input, #output)>::NEW);
        quote!(#conditions #core::__private::submit! { #core::__private::Signature(|| #probe.signature()) })
    });
    // A broken contract is reported at the call, and not at this attribute.
    let tracked = (!section.is_empty()).then(|| quote!(#[track_caller]));
    let implementation = quote! {
        #declaration
        #conditions
        impl #impl_generics #core::Forward<#input, #output> for #cell #where_clause {
            #docs
            #section
            #tracked
            fn forward(&self, #names: &#input) -> #core::Result<#output> {
                #forward_body
            }
        }
    };
    (run, implementation)
}

fn make_private(method: &mut ImplItemFn, name: Ident) {
    (method.sig.ident, method.vis) = (name, Visibility::Inherited);
    method.attrs.retain(|it| !it.path().is_ident("doc"));
    // The trait asks for `&self` and a `Result`, whether or not the body needs them.
    method.attrs.push(parse_quote!(#[allow(clippy::unused_self, clippy::unnecessary_wraps)]));
}

/// Tells the method's `#[shapes]` where the crate is, and gives its section of the documentation.
fn share_contracts(method: &mut ImplItemFn, core: &Path) -> TokenStream {
    let mut sections = TokenStream::new();
    for attribute in &mut method.attrs {
        if let Meta::List(list) = &mut attribute.meta
            && list.path.segments.last().is_some_and(|last| last.ident == "shapes")
        {
            // `#[shapes]` reports its own mistakes.
            let contract = shapes::Contract::read(list.tokens.clone(), &mut Errors::default());
            sections.extend(contract.documentation());
            if contract.core.is_none() {
                let written = &list.tokens;
                list.tokens = quote!(crate = #core, #written);
            }
        }
    }
    sections
}

#[test]
fn a_contract_is_documented_on_run_and_on_forward() {
    let block = quote!(impl Net {
        /// Pools.
        #[shapes(x: [..b, 2*(d+1), self.width], h: ([d], _) -> [..b])]
        pub fn forward(&self, x: &Tensor, h: &(Tensor, u8)) -> Result<Tensor> {}
    });
    let file: syn::File = syn::parse2(expand(TokenStream::new(), block)).unwrap();
    let section =
        ["# Shapes", "", "- `x`: `[..b, 2 * (d + 1), self.width]`", "- `h`: `([d], _)`", "- output: `[..b]`"];
    let section = quote!(#(#[doc = #section])*).to_string();
    for item in file.items.iter().filter(|item| matches!(item, syn::Item::Impl(_))) {
        assert!(item.to_token_stream().to_string().contains(&section));
    }
    assert!(file.items[2].to_token_stream().to_string().contains("Pools."));
}
