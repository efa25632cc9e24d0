//! Keeps an `$argument:expr` of a `macro_rules!` whole.
//!
//! It comes in an invisible group, which the compiler ignores in what a procedural macro gives back. `2 * $n` would
//! then be `2 * 3 + 1`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::Expr;

/// `tokens`, with parentheses around each such expression that its neighbours could split.
pub(crate) fn kept(tokens: impl Into<TokenStream>) -> TokenStream {
    let tokens = Vec::from_iter(tokens.into());
    let regrouped = tokens.iter().enumerate().map(|(at, token)| {
        // A new group has one span for both its ends, which would blur where errors point.
        let (TokenTree::Group(group), true) = (token, has_invisible_group(token)) else {
            return token.clone();
        };
        let inner = kept(group.stream());
        let is_exposed = group.delimiter() == Delimiter::None
            && could_split(&inner, tokens[..at].last(), &tokens[at + 1..]);
        let mut new = Group::new(if is_exposed { Delimiter::Parenthesis } else { group.delimiter() }, inner);
        new.set_span(group.span());
        new.into()
    });
    regrouped.collect()
}

fn has_invisible_group(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    group.delimiter() == Delimiter::None || group.stream().into_iter().any(|it| has_invisible_group(&it))
}

fn could_split(inner: &TokenStream, before: Option<&TokenTree>, rest: &[TokenTree]) -> bool {
    let symbol = |at: usize| if let Some(TokenTree::Punct(it)) = rest.get(at) { it.as_char() } else { ' ' };
    // What stands before `=` or `=>` may be a pattern, and before `..` its first bound.
    let after = rest.first().filter(|_| symbol(0) != '=' || symbol(1) == '=');
    let is_in = |delimiter| matches!(after, Some(TokenTree::Group(it)) if it.delimiter() == delimiter);
    let is_called = is_in(Delimiter::Parenthesis);
    let has_suffix =
        is_called || is_in(Delimiter::Bracket) || symbol(0) == '?' || (symbol(0) == '.' && symbol(1) != '.');
    let is_operator = |token: &TokenTree| match token {
        TokenTree::Punct(it) => !",;:".contains(it.as_char()),
        TokenTree::Ident(it) => it == "as" || it == "mut",
        _ => false,
    };
    match syn::parse2(inner.clone()) {
        Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_) | Expr::Closure(_)) => {
            has_suffix || before.into_iter().chain(after).any(is_operator)
        }
        // Elsewhere these may be a type or a const argument, and hold together anyway.
        Ok(Expr::Unary(_) | Expr::Reference(_)) => has_suffix,
        Ok(Expr::Field(_)) => is_called,
        _ => false,
    }
}
