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
            && could_split(&inner, at.checked_sub(1).map(|at| &tokens[at]), tokens.get(at + 1));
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

fn could_split(inner: &TokenStream, before: Option<&TokenTree>, after: Option<&TokenTree>) -> bool {
    let has_suffix = match after {
        Some(TokenTree::Punct(it)) => ".?".contains(it.as_char()),
        Some(TokenTree::Group(it)) => matches!(it.delimiter(), Delimiter::Parenthesis | Delimiter::Bracket),
        _ => false,
    };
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
        _ => false,
    }
}
