//! Reading a contract, going on after a mistake.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{BinOp, Expr, ExprLit, ExprRange, Lit, RangeLimits, Token};

use super::model::{Axis, Contract, Pattern, Size};
use crate::attribute::{self, split_at_commas};
use crate::errors::Errors;

impl Contract {
    pub(crate) fn read(tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut inputs: Vec<TokenTree> = tokens.into_iter().collect();
        let arrow = inputs.windows(2).position(|pair| is(&pair[0], '-') && is(&pair[1], '>'));
        let output = match arrow.map(|at| inputs.split_off(at)).as_deref() {
            None => Pattern::Unchecked,
            Some(arrow @ [_, _]) => {
                errors.at(stream(arrow), "expected the output's pattern after `->`, as in `-> [n, d]`");
                Pattern::Unchecked
            }
            Some([_, _, output @ .., comma]) if is(comma, ',') && !output.is_empty() => {
                pattern(stream(output), errors)
            }
            Some(output) => pattern(stream(&output[2..]), errors),
        };

        let (options, inputs): (Vec<_>, Vec<_>) = split_at_commas(stream(&inputs))
            .into_iter()
            .partition(|entry| entry.clone().into_iter().nth(1).is_some_and(|it| is(&it, '=')));
        let mut core = None;
        let settings = options.into_iter().flat_map(|it| attribute::of_tokens(it, errors)).collect();
        for setting in attribute::once_each(settings, errors) {
            if setting.name == "crate" {
                core = setting.crate_path(errors);
            } else {
                errors.at(&setting.name, format_args!("expected a colon, as in `{}: [n, d]`", setting.name));
            }
        }
        Self { core, inputs: inputs.into_iter().filter_map(|entry| input(entry, errors)).collect(), output }
    }
}

fn is(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

fn stream(tokens: &[TokenTree]) -> TokenStream {
    tokens.iter().cloned().collect()
}

fn input(entry: TokenStream, errors: &mut Errors) -> Option<(Expr, Pattern)> {
    let parts = |input: ParseStream<'_>| Ok((input.parse()?, input.parse::<Token![:]>()?, input.parse()?));
    let parts: Option<(Expr, _, TokenStream)> = parts.parse2(entry.clone()).ok();
    let Some((subject, _, written)) = parts.filter(|(.., written)| !written.is_empty()) else {
        errors.at(entry, "expected an argument and its pattern, as in `x: [n, d]`");
        return None;
    };
    Some((subject, pattern(written, errors)))
}

fn pattern(tokens: TokenStream, errors: &mut Errors) -> Pattern {
    match &tokens.clone().into_iter().collect::<Vec<_>>()[..] {
        [TokenTree::Ident(blank)] if blank == "_" => return Pattern::Unchecked,
        [TokenTree::Group(group)] => {
            let entries = split_at_commas(group.stream()).into_iter();
            match group.delimiter() {
                Delimiter::Bracket => return Pattern::Axes(group.span(), axes(entries, errors)),
                Delimiter::Parenthesis => {
                    return Pattern::Tuple(group.span(), entries.map(|it| pattern(it, errors)).collect());
                }
                Delimiter::None => return pattern(group.stream(), errors),
                Delimiter::Brace => {}
            }
        }
        _ => {}
    }
    errors
        .at(tokens, "expected one pattern: sizes in brackets such as `[n, d]`, a tuple of patterns, or `_`");
    Pattern::Unchecked
}

fn axes(entries: impl Iterator<Item = TokenStream>, errors: &mut Errors) -> Vec<Axis> {
    let mut axes = Vec::new();
    for entry in entries {
        let axis = match syn::parse2(entry.clone()) {
            Ok(expr) => axis(&expr, errors),
            Err(_) => not_a_size(&entry, errors),
        };
        if matches!(axis, Some(Axis::Rest(_))) && axes.iter().any(|it| matches!(it, Axis::Rest(_))) {
            errors.at(entry, "a pattern has one `..` at most, or its axes could be shared in several ways");
        }
        axes.extend(axis);
    }
    axes
}

fn axis(expr: &Expr, errors: &mut Errors) -> Option<Axis> {
    match expr {
        Expr::Infer(_) => Some(Axis::Any),
        Expr::Range(ExprRange { start: None, limits: RangeLimits::HalfOpen(_), end, .. }) => {
            match end.as_deref() {
                None => Some(Axis::Rest(None)),
                Some(Expr::Path(name)) if name.path.get_ident().is_some() => {
                    Some(Axis::Rest(name.path.get_ident().cloned()))
                }
                Some(_) => not_a_size(expr, errors),
            }
        }
        _ => size(expr, errors).map(Axis::Size),
    }
}

fn size(expr: &Expr, errors: &mut Errors) -> Option<Size> {
    // A capital starts a constant, which as a name would match any size in silence.
    if let Expr::Path(path) = expr
        && let Some(name) = path.path.get_ident()
        && !name.to_string().starts_with(char::is_uppercase)
    {
        return Some(Size::Name(name.clone()));
    }
    Some(match expr {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => Size::Number(errors.keep(number.base10_parse())?),
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
            match size(expr, errors)? {
                formula @ Size::Formula(..) => Size::Parenthesised(Box::new(formula)),
                single => single,
            }
        }
        Expr::Binary(binary) => {
            let (left, right) = (size(&binary.left, errors), size(&binary.right, errors));
            let op = match binary.op {
                BinOp::Add(_) => '+',
                BinOp::Sub(_) => '-',
                BinOp::Mul(_) => '*',
                BinOp::Div(_) => '/',
                BinOp::Rem(_) => '%',
                other => {
                    errors.at(other, "sizes are combined by `+`, `-`, `*`, `/` and `%`");
                    return None;
                }
            };
            Size::Formula(Box::new(left?), op, Box::new(right?))
        }
        Expr::Path(_)
        | Expr::Field(_)
        | Expr::Index(_)
        | Expr::MethodCall(_)
        | Expr::Call(_)
        | Expr::Try(_)
        | Expr::Block(_) => Size::Value(Box::new(expr.clone())),
        _ => return not_a_size(expr, errors),
    })
}

fn not_a_size<T>(tokens: impl quote::ToTokens, errors: &mut Errors) -> Option<T> {
    errors.at(tokens, "expected a size such as `n`, `3`, `self.width` or `2 * d`; or `_` for any axis, or `..` for any number of them");
    None
}
