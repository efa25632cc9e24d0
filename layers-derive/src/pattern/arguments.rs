//! What is passed beside the pattern: tensors, a reduction and sizes.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitStr, Token};

use crate::errors::{Errors, suggestion};

/// The methods of `Tensor` that take several axes and remove them.
const REDUCTIONS: [&str; 11] =
    ["sum", "mean", "prod", "max", "min", "any", "all", "norm", "logsumexp", "var", "std"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Rearrange,
    Reduce,
    Repeat,
    Einsum,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rearrange => "rearrange!",
            Self::Reduce => "reduce!",
            Self::Repeat => "repeat!",
            Self::Einsum => "einsum!",
        }
    }

    fn usage(self) -> String {
        let (order, example) = match self {
            Self::Rearrange => ("a tensor, a pattern", r#"x, "n (h d) -> n h d", h = 8"#),
            Self::Reduce => ("a tensor, a pattern, a reduction", r#"x, "n (t k) -> n t", mean, k = 2"#),
            Self::Repeat => ("a tensor, a pattern", r#"x, "h w -> c h w", c = 3"#),
            Self::Einsum => ("a pattern, the tensors", r#""i j, j k -> i k", a, b"#),
        };
        format!("expected {order} and any sizes by name, as in `{}({example})`", self.name())
    }
}

pub(super) struct Arguments {
    pub(super) kind: Kind,
    pub(super) pattern: LitStr,
    pub(super) tensors: Vec<Expr>,
    /// A closure of a tensor and its axes.
    pub(super) reduction: Option<TokenStream>,
    pub(super) sizes: Vec<(Ident, Expr)>,
}

/// An expression, perhaps after `name =`.
type Argument = (Option<Ident>, Expr);

pub(super) fn list(input: ParseStream<'_>) -> syn::Result<Punctuated<Argument, Token![,]>> {
    Punctuated::parse_terminated_with(input, |input| {
        let mut name = None;
        if input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
            name = Some(Ident::parse_any(input)?.unraw());
            input.parse::<Token![=]>()?;
        }
        Ok((name, input.parse()?))
    })
}

impl Arguments {
    pub(super) fn sort(
        kind: Kind,
        all: impl IntoIterator<Item = Argument>,
        errors: &mut Errors,
    ) -> Option<Self> {
        let (mut unnamed, mut sizes) = (Vec::new(), Vec::new());
        for (name, value) in all {
            match name {
                Some(name) => sizes.push((name, value)),
                None => unnamed.push(value),
            }
        }
        let (pattern, tensors, reduction) = match (kind, &unnamed[..]) {
            (Kind::Einsum, [pattern, tensors @ ..]) => (pattern, tensors.to_vec(), None),
            (Kind::Rearrange | Kind::Repeat, [tensor, pattern]) => (pattern, vec![tensor.clone()], None),
            (Kind::Reduce, [tensor, pattern, how]) => (pattern, vec![tensor.clone()], reduction(how, errors)),
            _ => {
                errors.at(quote!(#(#unnamed)*), kind.usage());
                return None;
            }
        };
        let Ok(pattern) = syn::parse2(pattern.to_token_stream()) else {
            errors.at(pattern, format_args!("this is not a string literal; {}", kind.usage()));
            return None;
        };
        Some(Self { kind, pattern, tensors, reduction, sizes })
    }
}

fn reduction(written: &Expr, errors: &mut Errors) -> Option<TokenStream> {
    let (method, options) = match written {
        Expr::Group(group) => return reduction(&group.expr, errors),
        Expr::Closure(closure) => return Some(closure.to_token_stream()),
        Expr::Call(call) => (&*call.func, Vec::from_iter(&call.args)),
        _ => (written, Vec::new()),
    };
    let name = method.to_token_stream().to_string();
    let has_correction = name == "var" || name == "std";
    let message = if !REDUCTIONS.contains(&name.as_str()) {
        match name.trim_matches('"') {
            bare if REDUCTIONS.contains(&bare) => format!("write `{bare}` without quotes"),
            bare => format!("`{bare}` is no reduction; {}", suggestion(bare, &REDUCTIONS)),
        }
    } else if options.len() == usize::from(has_correction) {
        return Some(quote!(|tensor, axes| tensor.#method(axes #(, #options)*)));
    } else if has_correction {
        format!("write `{name}(1)` to divide by one less than the count, as PyTorch does, or `{name}(0)`")
    } else {
        format!("`{name}` takes no arguments, since the pattern gives its axes")
    };
    errors.at(written, message);
    None
}
