//! `#[derive(Cell)]`: parse into a model, validate it, expand it.

mod advice;
mod bounds;
mod expand;
mod forward;
mod model;
mod parameters;
mod parse;
mod stub;
mod validate;

use proc_macro2::TokenStream;
use syn::DeriveInput;

use crate::errors::Errors;

fn is_built_in() -> bool {
    std::env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == "layers_core")
}

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let cell = parse::cell(input, &mut errors);
    validate::validate(&cell, &mut errors);
    if errors.is_empty() {
        return advice::expand(&cell).into_iter().chain([expand::expand(&cell)]).collect();
    }
    let mut tokens = errors.into_tokens();
    tokens.extend(stub::stub(&cell));
    tokens
}
