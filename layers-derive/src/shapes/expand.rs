//! The code that hands a contract, as constants, to the checker in `layers-core`.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Attribute, Ident, ImplItemFn, Stmt};

use super::model::{Axis, Contract, Pattern, Size, text};
use crate::types::is_nameable;
use crate::{attribute, forward};

/// `given` are the names that stand for arguments.
pub(super) fn enforce(contract: &Contract, given: &[&Ident], function: &mut ImplItemFn) {
    let core = contract.core.clone().unwrap_or_else(attribute::default_crate);
    let writer = Writer(quote!(#core::__private::contract));
    let private = &writer.0;

    let name = function.sig.ident.unraw().to_string();
    let name = if name.starts_with(forward::BODY) { "forward" } else { &name };
    let values = contract.sizes().flat_map(Size::leaves).filter_map(|leaf| match leaf {
        Size::Value(code) => Some((leaf.to_string(), code.to_token_stream())),
        Size::Name(name) if given.contains(&name) => Some((leaf.to_string(), name.to_token_stream())),
        _ => None,
    });
    let values = values
        .collect::<BTreeMap<_, _>>()
        .into_iter()
        .map(|(text, code)| quote_spanned!(at(code.span())=> (#text, #private::AsDim::as_dim(&(#code)))));
    let inputs = contract.inputs.iter().map(|(subject, pattern)| {
        let value = quote_spanned!(at(subject.span())=> &#subject);
        writer.expect(&|part| format!("`{}{part}`", text(subject)), "", &value, pattern)
    });
    let name_output = |part: &str| match part.strip_prefix('.') {
        Some(part) => format!("its output {part}"),
        None => "its output".to_owned(),
    };
    let output = writer.expect(
        &name_output,
        "",
        &quote_spanned!(at(contract.output.span())=> __output),
        &contract.output,
    );

    // Through a closure, so that this sees what a `return` gives too.
    let (body, returned) = (&function.block, &function.sig.output);
    let annotation = is_nameable(returned.to_token_stream()).then_some(returned);
    let call = quote_spanned! {at(returned.span())=>
        __contract.around(|| #annotation #body, |__contract, __output| { #output })
    };
    let checked = quote_spanned! {Span::mixed_site()=>
        let mut __contract = #private::Contract::new(#name, &[#(#values),*]);
        #(#inputs)*
        #call
    };
    function.block.stmts = vec![Stmt::Expr(syn::Expr::Verbatim(checked), None)];
    // A broken contract is reported at the call. The body's own errors keep their lines, as it is a closure.
    if function.sig.abi.is_none() && !function.attrs.iter().any(|it| it.path().is_ident("track_caller")) {
        function.attrs.push(syn::parse_quote!(#[track_caller]));
    }
    function.attrs.extend(Attribute::parse_outer.parse2(contract.documentation()).into_iter().flatten());
}

/// The path of the checker's module.
struct Writer(TokenStream);

impl Writer {
    /// Statements that hold the reference `value` to `pattern`. `part` is its place in a tuple, such as `.1.0`.
    fn expect(
        &self,
        name: &dyn Fn(&str) -> String,
        part: &str,
        value: &TokenStream,
        pattern: &Pattern,
    ) -> TokenStream {
        let (private, span) = (&self.0, at(pattern.span()));
        match pattern {
            Pattern::Unchecked => TokenStream::new(),
            Pattern::Axes(_, axes) => {
                let (name, axes) = (name(part), axes.iter().map(|axis| self.axis(axis)));
                quote_spanned!(span=> __contract.expect(#name, #value, &[#(#axes),*]);)
            }
            Pattern::Tuple(_, patterns) => {
                let parts: Vec<_> = (patterns.iter().enumerate())
                    .map(|(index, pattern)| format_ident!("__part{index}", span = at(pattern.span())))
                    .collect();
                let inner = patterns.iter().zip(&parts).enumerate().map(|(index, (pattern, value))| {
                    self.expect(
                        name,
                        &format!("{part}.{index}"),
                        &quote_spanned!(value.span()=> &#value),
                        pattern,
                    )
                });
                // All in one place, so that the compiler reports a value that is no tuple once.
                let private = private.clone().into_iter().map(|mut token| {
                    token.set_span(token.span().located_at(value.span()));
                    token
                });
                let tuple = quote_spanned!(at(value.span())=> #(#private)*::Tuple::parts(#value));
                quote_spanned! {span=>
                    if let ::core::option::Option::Some((#(#parts,)*)) = #tuple { #(#inner)* }
                }
            }
        }
    }

    fn axis(&self, axis: &Axis) -> TokenStream {
        let (private, text) = (&self.0, axis.to_string());
        let size = match axis {
            Axis::Any => quote!(#private::Size::Any),
            Axis::Rest(_) => quote!(#private::Size::Rest),
            Axis::Size(size) => self.size(size),
        };
        quote!((#text, #size))
    }

    fn size(&self, size: &Size) -> TokenStream {
        let (private, text) = (&self.0, size.to_string());
        match size {
            Size::Number(number) => quote!(#private::Size::Number(#number)),
            Size::Name(_) | Size::Value(_) => quote!(#private::Size::Name(#text)),
            Size::Parenthesised(inner) => self.size(inner),
            Size::Formula(left, op, right) => {
                let (left, right) = (self.size(left), self.size(right));
                quote!(#private::Size::Formula(&#left, #op, &#right))
            }
        }
    }
}

/// Errors point at `span`, but the names are the macro's own, and lints know it.
fn at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
