//! `formula!`.
//!
//! It is a labelled block that each error breaks out of. In a closure, the user's own `?` would mean something else.

use proc_macro2::{Delimiter, Ident, Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprBlock, ExprField, ExprIndex, ExprMethodCall, ExprTry, ExprUnary, Lifetime, UnOp};

use crate::errors::Errors;

/// Methods that ask for a `Result` itself, where any other gets the value in it.
const OF_RESULT: &str = "and and_then err expect expect_err inspect inspect_err is_err is_err_and is_ok is_ok_and map \
    map_err map_or map_or_else ok or or_else unwrap unwrap_err unwrap_or unwrap_or_default unwrap_or_else";

pub(crate) fn expand(input: TokenStream) -> TokenStream {
    let mut input = input.into_iter();
    let mut formula = Formula { core: input.next(), errors: Errors::default() };
    let tokens: TokenStream = input.collect();
    if tokens.is_empty() {
        formula.errors.at(&tokens, "expected a formula, as in `formula!(a * x + b)`");
    }
    refuse_powers(tokens.clone(), &mut formula.errors);
    let expr = if tokens.is_empty() { None } else { formula.errors.keep(syn::parse2::<Expr>(tokens)) };
    let result = expr.map(|expr| formula.result(&expr));
    let Formula { core, errors } = formula;
    let result = result.unwrap_or_else(|| quote!(#core::Tensor::zeros([0])));
    let (errors, label) = (errors.into_tokens(), label());
    quote!({
        #errors
        use #core::__private::formula::{Borrowed as _, Moved as _, Otherwise as _};
        #label: { #result }
    })
}

/// Rust reads Python's `x ** p` as `x * *p`.
fn refuse_powers(tokens: TokenStream, errors: &mut Errors) {
    let tokens = Vec::from_iter(tokens);
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            refuse_powers(group.stream(), errors);
        }
        if let [TokenTree::Punct(first), TokenTree::Punct(second), ..] = &tokens[at + 1..]
            && (first.as_char(), first.spacing(), second.as_char()) == ('*', Spacing::Joint, '*')
            && match token {
                TokenTree::Punct(it) => it.as_char() == '?',
                TokenTree::Group(it) => it.delimiter() != Delimiter::Brace,
                _ => syn::parse2::<Expr>(token.to_token_stream()).is_ok(),
            }
        {
            errors.at(quote!(#first #second), "a formula has no `**`; for a power, write `x.pow(2)`");
        }
    }
}

struct Formula {
    core: Option<TokenTree>,
    errors: Errors,
}

impl Formula {
    /// `expr` as a `Result` of its value.
    fn result(&mut self, expr: &Expr) -> TokenStream {
        if is_call(expr) {
            let given = self.given(expr);
            quote!(#given.__result())
        } else {
            let term = unwrapped(&self.term(expr));
            quote!(#term.finish())
        }
    }

    /// `expr` as a `Result` of a `Term`.
    fn term(&mut self, expr: &Expr) -> TokenStream {
        match bare(expr) {
            Expr::Binary(binary) => {
                let method = self.method_of(binary.op);
                let (left, right) = (unwrapped(&self.term(&binary.left)), self.term(&binary.right));
                // A call that is spanned as the user's own symbol has that line in an error.
                let method = Ident::new(method, binary.op.span());
                quote_spanned!(binary.op.span()=> #left.#method(#right))
            }
            Expr::Unary(ExprUnary { op: UnOp::Neg(minus), expr, .. }) => {
                let term = unwrapped(&self.term(expr));
                quote_spanned!(minus.span()=> #term.negated())
            }
            Expr::Reference(reference) => self.term(&reference.expr),
            leaf => {
                let given = self.given(leaf);
                quote_spanned!(at(leaf)=> #given.__term())
            }
        }
    }

    fn method_of(&mut self, op: BinOp) -> &'static str {
        let advice = match op {
            BinOp::Add(_) => return "plus",
            BinOp::Sub(_) => return "minus",
            BinOp::Mul(_) => return "times",
            BinOp::Div(_) => return "over",
            BinOp::BitXor(_) => "for a power, write `x.pow(2)`",
            BinOp::Eq(_) | BinOp::Ne(_) | BinOp::Lt(_) | BinOp::Le(_) | BinOp::Gt(_) | BinOp::Ge(_) => {
                "for a mask, use a method such as `x.lt(0)`"
            }
            _ => "put ordinary Rust in braces, as in `x * { n % 2 }`",
        };
        let symbol = op.to_token_stream();
        self.errors.at(op, format_args!("a formula has `+`, `-`, `*` and `/`, but no `{symbol}`; {advice}"));
        "plus"
    }

    fn given(&mut self, expr: &Expr) -> TokenStream {
        let (value, core) = (self.chain(bare(expr)), &self.core);
        let value = match bare(expr) {
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) => {
                quote_spanned!(at(expr)=> (#value).__in_formula())
            }
            _ => value,
        };
        quote_spanned!(at(expr)=> #core::__private::formula::Given(#value))
    }

    /// `expr` with the type that Rust gives it, where each step of a chain takes the value of the step before.
    fn chain(&mut self, expr: &Expr) -> TokenStream {
        match expr {
            Expr::MethodCall(call) => {
                call.args.iter().filter(|it| rounds(it)).for_each(|it| {
                    self.errors.at(it, "an argument is ordinary Rust, where this division would round; write floats, as in `1.0 / 2.0`");
                });
                let receiver = if OF_RESULT.split(' ').any(|name| call.method == name) {
                    self.whole(&call.receiver)
                } else {
                    self.value(&call.receiver)
                };
                ExprMethodCall { receiver: verbatim(receiver), ..call.clone() }.into_token_stream()
            }
            Expr::Field(field) => {
                ExprField { base: verbatim(self.value(&field.base)), ..field.clone() }.into_token_stream()
            }
            Expr::Index(index) => {
                ExprIndex { expr: verbatim(self.value(&index.expr)), ..index.clone() }.into_token_stream()
            }
            Expr::Try(tried) => {
                ExprTry { expr: verbatim(self.whole(&tried.expr)), ..tried.clone() }.into_token_stream()
            }
            // The compiler would call the user's braces unnecessary.
            Expr::Block(ExprBlock { label: None, block, .. }) => {
                let statements = &block.stmts;
                quote_spanned!(at(expr)=> { #(#statements)* })
            }
            _ => expr.to_token_stream(),
        }
    }

    /// A step of a chain, with any `Result` around it.
    fn whole(&mut self, expr: &Expr) -> TokenStream {
        match bare(expr) {
            inner if is_arithmetic(inner) => self.result(inner),
            inner @ (Expr::MethodCall(_) | Expr::Field(_) | Expr::Index(_) | Expr::Try(_)) => {
                self.chain(inner)
            }
            _ => expr.to_token_stream(),
        }
    }

    /// A step of a chain, out of any `Result`.
    fn value(&mut self, expr: &Expr) -> TokenStream {
        if is_call(expr) || is_arithmetic(expr) { unwrapped(&self.result(expr)) } else { self.whole(expr) }
    }
}

/// Without parentheses, or the invisible ones around an argument of a `macro_rules!`.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

/// Whether it divides one whole number by another that leaves a remainder.
fn rounds(expr: &Expr) -> bool {
    fn whole(expr: &Expr) -> Option<u128> {
        match bare(expr) {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. })
                if !number.suffix().starts_with('f') =>
            {
                number.base10_parse().ok()
            }
            Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => whole(expr),
            _ => None,
        }
    }
    let Expr::Binary(syn::ExprBinary { left, op: BinOp::Div(_), right, .. }) = bare(expr) else {
        return false;
    };
    whole(left).zip(whole(right)).is_some_and(|(a, b)| !a.is_multiple_of(b))
}

fn is_call(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::MethodCall(_) | Expr::Call(_) | Expr::Macro(_))
}

fn is_arithmetic(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::Binary(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }))
}

fn unwrapped(result: &TokenStream) -> TokenStream {
    let label = label();
    quote_spanned!(Span::mixed_site()=> (match #result {
        ::core::result::Result::Ok(__value) => __value,
        ::core::result::Result::Err(__error) => break #label ::core::result::Result::Err(__error),
    }))
}

fn label() -> Lifetime {
    Lifetime::new("'formula", Span::mixed_site())
}

fn verbatim(tokens: TokenStream) -> Box<Expr> {
    Box::new(Expr::Verbatim(tokens))
}

/// Errors point at `expr`, but lints know that the code is a macro's.
fn at(expr: &Expr) -> Span {
    Span::mixed_site().located_at(expr.span())
}
