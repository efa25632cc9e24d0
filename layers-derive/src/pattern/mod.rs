//! `rearrange!`, `reduce!`, `repeat!` and `einsum!`.

mod arguments;
mod expand;
mod parse;
mod validate;

use proc_macro2::TokenStream;
use quote::quote;
use syn::LitStr;
use syn::parse::Parser;

use self::arguments::Arguments;
use self::parse::Fault;
use crate::errors::Errors;

pub(crate) use self::arguments::Kind;
pub(crate) use self::expand::{borrowed, size};

pub(crate) fn expand(kind: Kind, input: TokenStream) -> TokenStream {
    with_core(input, |core, input, errors| {
        let arguments = errors.keep(arguments::list.parse2(input))?;
        let arguments = Arguments::sort(kind, arguments, errors)?;
        let text = arguments.pattern.value();
        let parsed = parse::parse(&text);
        let mut faults = match &parsed {
            Ok(pattern) => validate::check(pattern, &arguments, errors),
            Err(fault) => vec![fault.clone()],
        };
        if let (Kind::Einsum, Some(first), Some(spaced)) = (kind, faults.first_mut(), spaced_letters(&text)) {
            // The usual advice would take each word for one name.
            let problem = first.message.split(';').next().unwrap_or_default();
            first.message = format!(
                "{problem}; unlike in `torch.einsum`, spaces separate the names, \
                 so if each letter is an axis, write {spaced:?}"
            );
            faults.truncate(1);
        }
        faults.iter().for_each(|fault| report(&arguments.pattern, fault, errors));
        Some(expand::call(core, &parsed.ok()?, &arguments))
    })
}

/// Runs a macro that is passed its crate's path first, and gives a `Result<Tensor>`. After a mistake it still has that
/// type, so that no second error follows.
pub(crate) fn with_core(
    input: TokenStream,
    body: impl FnOnce(&TokenStream, TokenStream, &mut Errors) -> Option<TokenStream>,
) -> TokenStream {
    let (mut input, mut errors) = (input.into_iter(), Errors::default());
    let core = input.next().into_iter().collect();
    body(&core, input.collect(), &mut errors).filter(|_| errors.is_empty()).unwrap_or_else(|| {
        let errors = errors.into_tokens();
        quote!({ #errors #core::Tensor::arange(0) })
    })
}

/// A span cannot point into a string, so the message draws the place itself.
fn report(literal: &LitStr, Fault { place, message }: &Fault, errors: &mut Errors) {
    let text = literal.value();
    let [before, width] = [&text[..place.start], &text[place.clone()]].map(|part| part.chars().count());
    let (line, carets) = (text.replace(char::is_whitespace, " "), "^".repeat(width.max(1)));
    errors.at(literal, format_args!("{message}\n  \"{line}\"\n   {:before$}{carets}", ""));
}

/// `"ij,jk->ik"` as `"i j, j k -> i k"`, if `text` is written in that way.
fn spaced_letters(text: &str) -> Option<String> {
    let text = text.replace("...", "…");
    let parts = || text.split("->").flat_map(|side| side.split(',')).map(str::trim);
    let is_letters = parts().all(|part| part.chars().all(|c| c.is_ascii_alphabetic() || c == '…'));
    let spaced = |part: &str| part.trim().chars().map(String::from).collect::<Vec<_>>().join(" ");
    let side = |side: &str| side.split(',').map(spaced).collect::<Vec<_>>().join(", ");
    let sides: Vec<String> = text.split("->").map(side).collect();
    (is_letters && sides.len() == 2 && parts().any(|part| part.chars().count() > 1))
        .then(|| sides.join(" -> ").trim().replace('…', "..."))
}
