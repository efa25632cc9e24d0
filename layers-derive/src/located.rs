//! `#[located]`, which only `layers-core` uses.
//!
//! It reads signatures as plain tokens and never opens a body, since most of the library passes through it.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;

pub(crate) fn expand(item: TokenStream) -> TokenStream {
    let mut head: Vec<TokenTree> = item.into_iter().collect();
    let Some(TokenTree::Group(body)) = head.pop() else {
        return quote!(::core::compile_error!("`#[located]` goes on a function, an `impl` or a trait"););
    };
    if has(&head, "fn") {
        return function(&head, &body);
    }
    let is_all_public = has(&head, "trait") || has(&head, "for");
    let (mut items, mut pending) = (TokenStream::new(), Vec::new());
    for token in body.stream() {
        match &token {
            TokenTree::Group(body) if body.delimiter() == Delimiter::Brace => {
                let is_public = is_all_public || is_pub(&pending);
                let is_located = is_public && has(&pending, "fn") && has(&pending, "Result");
                items.extend(if is_located { function(&pending, body) } else { quote!(#(#pending)* #body) });
                pending.clear();
            }
            TokenTree::Punct(end) if end.as_char() == ';' => items.extend(pending.drain(..).chain([token])),
            _ => pending.push(token),
        }
    }
    items.extend(pending);
    let body = in_place_of(&body, items);
    quote!(#(#head)* #body)
}

fn function(head: &[TokenTree], body: &Group) -> TokenStream {
    let statements = body.stream();
    let body = in_place_of(body, quote!(let _line = crate::line::Line::enter_caller(); #statements));
    quote!(#[track_caller] #(#head)* #body)
}

fn in_place_of(old: &Group, content: TokenStream) -> Group {
    let mut new = Group::new(Delimiter::Brace, content);
    new.set_span(old.span());
    new
}

fn has(tokens: &[TokenTree], word: &str) -> bool {
    tokens.iter().any(|token| matches!(token, TokenTree::Ident(it) if it == word))
}

/// As opposed to `pub(crate)` and the like.
fn is_pub(head: &[TokenTree]) -> bool {
    head.windows(2)
        .any(|pair| matches!(pair, [TokenTree::Ident(first), TokenTree::Ident(_)] if first == "pub"))
}
