//! `#[shapes]`.

mod expand;
mod model;
mod parse;
mod validate;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{FnArg, Ident, ImplItemFn};

pub(crate) use self::model::Contract;
use self::model::Size;
use crate::cell_init::flow::bound_names;
use crate::errors::Errors;

/// The user's function always comes back, so that a mistake here breaks nothing else.
pub(crate) fn expand(tokens: TokenStream, mut item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let contract = Contract::read(tokens, &mut errors);
    // What could not be read may be what the contract seems to lack.
    let is_whole = errors.is_empty();
    if is_whole && contract.inputs.is_empty() && matches!(contract.output, model::Pattern::Unchecked) {
        errors.at(TokenStream::new(), "expected a contract, as in `#[shapes(x: [n, d] -> [n])]`");
    }
    if let Ok(mut function) = syn::parse2::<ImplItemFn>(item.clone()) {
        let arguments = arguments(&function);
        let names = contract.sizes().flat_map(Size::names);
        let given: Vec<&Ident> =
            names.filter(|name| arguments.contains(name) && !contract.describes(name)).collect();
        validate::check(&contract, &function.sig, &arguments, &mut errors);
        if is_whole {
            validate::formulas_can_be_checked(&contract, &given, &mut errors);
        }
        if errors.is_empty() {
            expand::enforce(&contract, &given, &mut function);
            item = function.into_token_stream();
        }
    } else {
        errors.at(TokenStream::new(), "`#[shapes]` goes on a function with a body");
    }
    let errors = errors.into_tokens();
    quote!(#errors #item)
}

/// Each name that the arguments bind.
fn arguments(function: &ImplItemFn) -> Vec<Ident> {
    let names = function.sig.inputs.iter().flat_map(|input| match input {
        FnArg::Receiver(receiver) => vec![Ident::new("self", receiver.self_token.span)],
        FnArg::Typed(typed) => bound_names(&typed.pat),
    });
    names.collect()
}
