//! `index!`.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::Expr;

use crate::errors::Errors;
use crate::pattern::{borrowed, size, with_core};

pub(crate) fn expand(input: TokenStream) -> TokenStream {
    with_core(input, |core, input, errors| {
        let tokens: Vec<TokenTree> = input.clone().into_iter().collect();
        let (tensor, brackets) = match &tokens[..] {
            [tensor @ .., TokenTree::Group(last)] if last.delimiter() == Delimiter::Bracket => {
                (syn::parse2::<Expr>(quote!(#(#tensor)*)).ok(), last.stream())
            }
            _ => (None, TokenStream::new()),
        };
        let Some(tensor) = tensor.map(borrowed) else {
            errors.at(input, "expected a tensor and its indices, as in `index!(x[:, 0, 1:])`");
            return None;
        };
        let tokens: Vec<TokenTree> = brackets.into_iter().collect();
        let mut entries: Vec<&[TokenTree]> = tokens.split(|token| is(token, ',')).collect();
        entries.pop_if(|last| last.is_empty());
        if entries.is_empty() || entries.iter().any(|entry| entry.is_empty()) {
            errors.at(input, "an index is missing; `:` takes the whole of an axis");
            return None;
        }
        for extra in entries.iter().filter(|entry| is_ellipsis(entry)).skip(1) {
            errors.at(quote!(#(#extra)*), "only one `...` can stand for the remaining axes");
        }
        let indices = entries.iter().map(|entry| index(core, entry, errors));
        Some(quote!(#core::__private::index(#tensor, &[#(#core::__private::Index::#indices),*])))
    })
}

fn is(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

fn is_ellipsis(entry: &[TokenTree]) -> bool {
    entry.len() == 3 && entry.iter().all(|token| is(token, '.'))
}

/// Whether this is spelt as a type is, and so starts a path, where a variable or a constant starts a range.
fn is_type(token: &TokenTree) -> bool {
    let TokenTree::Ident(name) = token else { return false };
    let name = name.to_string();
    (name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase))
        || ["usize", "isize", "i32", "i64"].contains(&name.as_str())
}

/// A variant of core's `Index`.
fn index(core: &TokenStream, entry: &[TokenTree], errors: &mut Errors) -> TokenStream {
    let parts: Vec<&[TokenTree]> = entry.split(|token| is(token, ':')).collect();
    match parts[..] {
        _ if is_ellipsis(entry) => quote!(Ellipsis),
        [[TokenTree::Ident(name)]] if name == "None" => quote!(New),
        [position] => {
            let position = number(core, position, errors);
            quote!(At(#position))
        }
        [_, _] | [_, _, _] if !matches!(parts[..], [[.., owner], [], [_, ..]] if is_type(owner)) => {
            let bounds = (0..3).map(|at| match parts.get(at) {
                None | Some([]) => quote!(::core::option::Option::None),
                Some(part) => {
                    let bound = number(core, part, errors);
                    quote!(::core::option::Option::Some(#bound))
                }
            });
            quote!(Range(#(#bounds),*))
        }
        _ => {
            errors.at(quote!(#(#entry)*), "a range is `start:end:step`; put a path with `::` in parentheses");
            TokenStream::new()
        }
    }
}

fn number(core: &TokenStream, tokens: &[TokenTree], errors: &mut Errors) -> TokenStream {
    let written = quote!(#(#tokens)*);
    match syn::parse2(written.clone()) {
        Ok(Expr::Range(_)) => errors.at(&written, "write a range as in Python: `:`, `1:`, `:-1` or `::2`"),
        // The parentheses that a path needs here would be reported as unused.
        Ok(Expr::Paren(inner)) => return size(core, inner.expr),
        Ok(_) => {}
        Err(_) => errors
            .at(&written, "expected a number or a size; put an expression with `::` or `,` in parentheses"),
    }
    // Neither a `usize` nor a `Dim` can be negated, but each can be taken from a `Dim` of zero.
    let zero = tokens.first().filter(|first| is(first, '-')).map(|_| size(core, 0));
    size(core, quote!(#zero #written))
}
