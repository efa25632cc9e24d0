//! Collecting mistakes, so that all are reported at once.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

#[derive(Default)]
pub(crate) struct Errors(Vec<syn::Error>);

impl Errors {
    pub(crate) fn at(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    /// The value, with an error kept for later.
    pub(crate) fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub(crate) fn append(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn into_tokens(self) -> TokenStream {
        self.0.into_iter().map(syn::Error::into_compile_error).collect()
    }
}

/// The one of `known` that `name` is likely a typo of.
pub(crate) fn nearest<'a>(name: &str, known: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let (distance, nearest) =
        known.iter().map(|it| (strsim::damerau_levenshtein(name, it.as_ref()), it.as_ref())).min()?;
    (distance < name.len() && distance <= name.len().max(nearest.len()).div_ceil(3)).then_some(nearest)
}

/// The end of a message about an unknown `name`: the nearest of `known`, or else all of them.
pub(crate) fn suggestion(name: &str, known: &[impl AsRef<str>]) -> String {
    match nearest(name, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => {
            format!("expected one of `{}`", known.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("`, `"))
        }
    }
}
