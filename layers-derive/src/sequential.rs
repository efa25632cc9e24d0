//! `sequential!` and `sequential_of!`.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Ident, LitInt, LitStr, Pat, Stmt, Token, Type};

use crate::errors::Errors;

#[derive(Clone)]
struct Key {
    text: String,
    tokens: TokenStream,
}

enum Entry {
    Layer(Option<Key>, Expr),
    /// A `Sequential` of its own.
    Nested(Key, Vec<Entry>),
    Spread(Expr),
    Let(Stmt),
    For(Pat, Expr, Vec<Entry>),
    If(Expr, Vec<Entry>, Vec<Entry>),
}

fn entries(input: ParseStream<'_>) -> syn::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while !input.is_empty() {
        if input.peek(Token![let]) {
            entries.push(Entry::Let(input.parse()?));
            continue;
        }
        entries.push(entry(input)?);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(entries)
}

fn has_key(input: ParseStream<'_>) -> bool {
    input.peek(Token![:]) && !input.peek(Token![::])
}

fn entry(input: ParseStream<'_>) -> syn::Result<Entry> {
    let ahead = input.fork();
    if !matches!(ahead.parse(), Ok(TokenTree::Punct(_)) | Err(_)) && has_key(&ahead) {
        let tokens = input.parse::<TokenTree>()?.into_token_stream();
        input.parse::<Token![:]>()?;
        let key = Key { text: key_text.parse2(tokens.clone())?, tokens };
        let mut entry = unkeyed(input)?;
        if !entry.is_one_layer() {
            return Ok(Entry::Nested(key, vec![entry]));
        }
        entry.give(&key);
        return Ok(entry);
    }
    unkeyed(input)
}

fn unkeyed(input: ParseStream<'_>) -> syn::Result<Entry> {
    if input.parse::<Option<Token![..]>>()?.is_some() {
        return Ok(Entry::Spread(input.parse()?));
    }
    if input.parse::<Option<Token![for]>>()?.is_some() {
        let (pattern, _) = (Pat::parse_multi(input)?, input.parse::<Token![in]>()?);
        return Ok(Entry::For(pattern, Expr::parse_without_eager_brace(input)?, block(input)?));
    }
    if input.peek(Token![if]) {
        // It may also be an ordinary expression that gives a layer, or an `Option` of one.
        let ahead = input.fork();
        match branch(&ahead) {
            Ok(entry) if !entry.has_none() && (ahead.is_empty() || ahead.peek(Token![,])) => {
                input.advance_to(&ahead);
                return Ok(entry);
            }
            Err(error) if input.fork().parse::<Expr>().is_err() => return Err(error),
            _ => {}
        }
    }
    let layer = input.parse()?;
    if has_key(input) {
        return Err(syn::Error::new_spanned(
            layer,
            "a key is one name, number or string, and has no dots; nest a `sequential!` instead",
        ));
    }
    Ok(Entry::Layer(None, layer))
}

fn block(input: ParseStream<'_>) -> syn::Result<Vec<Entry>> {
    let inside;
    syn::braced!(inside in input);
    entries(&inside)
}

fn branch(input: ParseStream<'_>) -> syn::Result<Entry> {
    input.parse::<Token![if]>()?;
    let (condition, then) = (Expr::parse_without_eager_brace(input)?, block(input)?);
    let otherwise = match input.parse::<Option<Token![else]>>()? {
        Some(_) if input.peek(Token![if]) => vec![branch(input)?],
        Some(_) => block(input)?,
        None => Vec::new(),
    };
    Ok(Entry::If(condition, then, otherwise))
}

fn key_text(input: ParseStream<'_>) -> syn::Result<String> {
    match () {
        () if input.peek(LitStr) => Ok(input.parse::<LitStr>()?.value()),
        () if input.peek(LitInt) => Ok(input.parse::<LitInt>()?.to_string()),
        () if input.peek(Ident::peek_any) => Ok(Ident::parse_any(input)?.unraw().to_string()),
        () => Err(input.error("a key is a name, a whole number or a string")),
    }
}

impl Entry {
    /// Whether it gives at most one layer, which has no key yet.
    fn is_one_layer(&self) -> bool {
        let is_one = |branch: &[Self]| {
            let layers: Vec<_> = branch.iter().filter(|it| !matches!(it, Self::Let(_))).collect();
            layers.len() <= 1 && layers.iter().all(|it| it.is_one_layer())
        };
        match self {
            Self::Layer(key, _) => key.is_none(),
            Self::If(_, then, otherwise) => is_one(then) && is_one(otherwise),
            _ => false,
        }
    }

    fn give(&mut self, key: &Key) {
        match self {
            Self::Layer(own, _) => *own = Some(key.clone()),
            Self::If(_, then, otherwise) => {
                for branch in [then, otherwise] {
                    branch.iter_mut().for_each(|it| it.give(key));
                    // The key is there whichever branch is taken, as it is when a branch has several layers.
                    if !branch.iter().any(Self::has_key) {
                        branch.push(Self::Nested(key.clone(), Vec::new()));
                    }
                }
            }
            _ => {}
        }
    }

    /// A lone `None` gets its type only from the other branch.
    fn has_none(&self) -> bool {
        match self {
            Self::Layer(_, Expr::Path(path)) => path.path.is_ident("None"),
            Self::If(_, then, otherwise) => then.iter().chain(otherwise).any(Self::has_none),
            _ => false,
        }
    }

    fn has_key(&self) -> bool {
        match self {
            Self::Layer(key, _) => key.is_some(),
            Self::Nested(..) => true,
            Self::For(_, _, body) => body.iter().any(Self::has_key),
            Self::If(_, then, otherwise) => then.iter().chain(otherwise).any(Self::has_key),
            Self::Spread(_) | Self::Let(_) => false,
        }
    }
}

/// The input is the crate's path, the type that the layers pass on, `;` and the entries.
pub(crate) fn expand(input: TokenStream) -> TokenStream {
    let mut input = input.into_iter();
    let core = input.next();
    let mut errors = Errors::default();
    let whole =
        |input: ParseStream<'_>| Ok((input.parse::<Type>()?, input.parse::<Token![;]>()?, entries(input)?));
    let (value, entries) = match errors.keep(whole.parse2(input.collect())) {
        Some((value, _, entries)) => (value.into_token_stream(), entries),
        None => (quote!(#core::Tensor), Vec::new()),
    };
    let list = List {
        private: &quote!(#core::__private),
        value: &value,
        is_keyed: false,
        repeats: false,
        is_in_loop: false,
    };
    let (sequential, errors) = (list.sequential(&entries, &mut errors), errors.into_tokens());
    quote!({ #errors #sequential })
}

#[derive(Clone, Copy)]
struct List<'a> {
    private: &'a TokenStream,
    value: &'a TokenStream,
    is_keyed: bool,
    /// Whether a loop adds to this list, and whether any is around it.
    repeats: bool,
    is_in_loop: bool,
}

impl List<'_> {
    fn sequential(self, entries: &[Entry], errors: &mut Errors) -> TokenStream {
        let (private, value, layers) = (self.private, self.value, Ident::new("layers", Span::mixed_site()));
        let list = Self { is_keyed: entries.iter().any(Entry::has_key), repeats: false, ..self };
        let statements = list.statements(entries, &mut HashSet::new(), errors);
        quote!({
            #[allow(unused_mut)]
            let mut #layers = #private::Entries::<#value>::new();
            #statements
            #layers.finish()
        })
    }

    fn statements(self, entries: &[Entry], seen: &mut HashSet<String>, errors: &mut Errors) -> TokenStream {
        entries.iter().map(|entry| self.statement(entry, seen, errors)).collect()
    }

    fn statement(self, entry: &Entry, seen: &mut HashSet<String>, errors: &mut Errors) -> TokenStream {
        let (private, value, layers) = (self.private, self.value, Ident::new("layers", Span::mixed_site()));
        let (key, layer) = match entry {
            Entry::Layer(key, layer) => (key.as_ref(), layer.to_token_stream()),
            Entry::Nested(key, entries) => (Some(key), self.sequential(entries, errors)),
            Entry::Spread(items) if self.is_keyed => {
                return quote!(#private::KeyedSpread::<#value>::spread(#items, &mut #layers););
            }
            Entry::Spread(items) => return quote!(#private::Spread::<#value>::spread(#items, &mut #layers);),
            Entry::Let(statement) => return statement.to_token_stream(),
            Entry::For(pattern, items, body) => {
                let body = Self { repeats: true, is_in_loop: true, ..self }.statements(body, seen, errors);
                return quote!(for #pattern in #items { #body });
            }
            Entry::If(condition, then, otherwise) => {
                // Only one branch is taken, so both may have one key.
                let mut other = seen.clone();
                let (then, otherwise) =
                    (self.statements(then, seen, errors), self.statements(otherwise, &mut other, errors));
                seen.extend(other);
                let otherwise = (!otherwise.is_empty()).then(|| quote!(else { #otherwise }));
                return quote!(if #condition { #then } #otherwise);
            }
        };
        let boxed = quote!(#private::Entry::<#value>::boxed(#layer));
        let Some(key) = key else {
            if self.is_keyed {
                errors.at(
                    layer,
                    "this layer has no key, but others do; write `name: layer` for all or for none",
                );
            }
            return quote!(#layers.push(#boxed););
        };
        let key = self.key(key, seen, errors);
        quote!(#layers.push_named(#key, #boxed);)
    }

    fn key(self, Key { text, tokens }: &Key, seen: &mut HashSet<String>, errors: &mut Errors) -> TokenStream {
        let is_format = self.is_in_loop && text.contains('{');
        if text.is_empty() {
            errors.at(tokens, "a key cannot be empty");
        } else if text.contains('.') {
            errors.at(tokens, "a key cannot contain a dot, which separates the parts of a path; nest a `sequential!` instead");
        } else if self.repeats && !is_format {
            errors.at(tokens, format_args!(
                "each turn of the loop would have the key `{text}`; put the loop's variable in it, as in `\"{text}{{i}}\": layer`, or put the key before the `for`"
            ));
        } else if !is_format && !seen.insert(text.clone()) {
            errors.at(tokens, format_args!("the key `{text}` is used twice; give this layer another"));
        }
        if is_format { quote!(&::std::format!(#tokens)) } else { quote!(#text) }
    }
}
