//! From the user's item to the model.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, LitInt, LitStr, Token, WherePredicate};

use super::model::{Cell, Derived, Field, FieldDefault, Named, Role, Variant};
use crate::attribute::{self, Setting, Value};
use crate::errors::{Errors, nearest};

/// The first three derive `forward`.
const TYPE_OPTIONS: [&str; 9] =
    ["chain", "residual", "delegate", "attrs", "name", "alias", "removed", "bound", "crate"];
const FIELD_OPTIONS: [&str; 6] = ["arg", "skip", "rename", "alias", "flatten", "default"];

fn settings(attributes: &[Attribute], errors: &mut Errors) -> Vec<Setting> {
    let settings = attribute::of_attributes(attributes, "cell", errors);
    attribute::once_each(settings, errors)
}

pub(super) fn cell<'a>(input: &'a DeriveInput, errors: &mut Errors) -> Cell<'a> {
    let mut cell = Cell {
        ident: &input.ident,
        generics: &input.generics,
        core: attribute::default_crate(),
        name: None,
        also: None,
        aliases: Vec::new(),
        bound: None,
        forward: None,
        misspelled_forward: false,
        is_enum: matches!(input.data, Data::Enum(_)),
        variants: Vec::new(),
    };
    let (mut attrs, mut removed) = (None, Vec::new());
    for setting in settings(&input.attrs, errors) {
        match setting.name.to_string().as_str() {
            "chain" => set_forward(&mut cell, Derived::Chain, setting, errors),
            "residual" => set_forward(&mut cell, Derived::Residual, setting, errors),
            "delegate" => set_forward(&mut cell, Derived::Delegate, setting, errors),
            name @ ("attrs" | "removed") if cell.is_enum => errors.at(
                &setting.name,
                format_args!("on an enum, `{name}` goes on the variant whose fields it names"),
            ),
            "attrs" => attrs = names(&setting, errors),
            "alias" => cell.aliases = old_names(&setting, errors),
            "removed" => removed = old_names(&setting, errors),
            "name" => cell.name = setting.parsed(cell_name, "\"Block\"", errors),
            "also" if super::is_built_in() => {
                cell.also = setting.parsed(syn::Path::parse, "Self::options", errors)
            }
            "bound" => cell.bound = setting.parsed(predicates, "\"T: Forward\"", errors),
            "crate" => cell.core = setting.crate_path(errors).unwrap_or(cell.core),
            name if FIELD_OPTIONS.contains(&name) => {
                let hint = if name == "rename" { "; to name the type, use `name`" } else { "" };
                errors.at(&setting.name, format_args!("`{name}` goes on a field, not on the type{hint}"));
            }
            name => {
                cell.misspelled_forward |= nearest(name, &TYPE_OPTIONS[..3]).is_some();
                setting.unknown("a cell", &TYPE_OPTIONS, errors);
            }
        }
    }
    match &input.data {
        Data::Struct(data) => cell.variants.push(Variant {
            ident: None,
            rename: None,
            attrs,
            aliases: Vec::new(),
            removed,
            fields: fields(&data.fields, errors),
        }),
        Data::Enum(data) => cell.variants.extend(data.variants.iter().map(|it| variant(it, errors))),
        Data::Union(data) => errors.at(data.union_token, "a union cannot be a cell; use a struct or an enum"),
    }
    cell
}

fn set_forward(cell: &mut Cell<'_>, derived: Derived, setting: Setting, errors: &mut Errors) {
    setting.flag(errors);
    match &cell.forward {
        Some((_, first)) => errors.at(
            &setting.name,
            format_args!("`{first}` and `{}` each write `forward`; keep one", setting.name),
        ),
        None => cell.forward = Some((derived, setting.name)),
    }
}

/// A string, or an expression that picks one. A bare name is more likely one that lacks its quotes.
fn cell_name(input: ParseStream<'_>) -> syn::Result<syn::Expr> {
    let is_quoted = input.peek(LitStr);
    match input.parse()? {
        syn::Expr::Lit(_) | syn::Expr::Path(_) if !is_quoted => Err(input.error("no string")),
        name => Ok(name),
    }
}

fn predicates(input: ParseStream<'_>) -> syn::Result<Vec<WherePredicate>> {
    let predicates =
        input.parse::<LitStr>()?.parse_with(Punctuated::<WherePredicate, Token![,]>::parse_terminated)?;
    Ok(predicates.into_iter().collect())
}

fn variant<'a>(variant: &'a syn::Variant, errors: &mut Errors) -> Variant<'a> {
    let (mut attrs, mut rename, mut aliases, mut removed) = (None, None, Vec::new(), Vec::new());
    for setting in settings(&variant.attrs, errors) {
        match setting.name.to_string().as_str() {
            "rename" => rename = setting.string("Basic", errors),
            "attrs" => attrs = names(&setting, errors),
            "alias" => aliases = old_names(&setting, errors),
            "removed" => removed = old_names(&setting, errors),
            name if FIELD_OPTIONS.contains(&name) => {
                errors.at(&setting.name, format_args!("`{name}` goes on a field, not on a variant"))
            }
            name if TYPE_OPTIONS.contains(&name) => {
                errors.at(&setting.name, format_args!("`{name}` goes on the enum, not on a variant"))
            }
            _ => setting.unknown("a variant", &["attrs", "rename", "alias", "removed"], errors),
        }
    }
    let mut fields = fields(&variant.fields, errors);
    // `Block::Basic(block)` stands for the block, so that its weights keep PyTorch's names.
    if let (Fields::Unnamed(_), [only]) = (&variant.fields, &mut fields[..]) {
        only.flatten |= only.role == Role::Plain && only.rename.is_none();
    }
    Variant { ident: Some(&variant.ident), rename, attrs, aliases, removed, fields }
}

fn fields<'a>(fields: &'a Fields, errors: &mut Errors) -> Vec<Field<'a>> {
    fields.iter().zip(fields.members()).map(|(it, member)| field(it, member, errors)).collect()
}

fn field<'a>(syntax: &'a syn::Field, member: syn::Member, errors: &mut Errors) -> Field<'a> {
    let mut field = Field {
        member,
        ty: &syntax.ty,
        role: Role::Plain,
        rename: None,
        aliases: Vec::new(),
        flatten: false,
        default: None,
    };
    let settings = settings(&syntax.attrs, errors);
    for setting in &settings {
        match setting.name.to_string().as_str() {
            name @ ("arg" | "skip") => {
                setting.flag(errors);
                field.role = if name == "arg" { Role::Arg } else { Role::Skip };
            }
            "flatten" => {
                setting.flag(errors);
                field.flatten = true;
            }
            "alias" => field.aliases = old_names(setting, errors),
            "rename" => field.rename = setting.string("fc1", errors),
            "default" if matches!(setting.value, Value::None) => field.default = Some(FieldDefault::Trait),
            "default" => {
                field.default =
                    setting.parsed(<Box<syn::Expr>>::parse, "0.1", errors).map(FieldDefault::Value)
            }
            name if TYPE_OPTIONS.contains(&name) => {
                let hint = if name == "name" { "; to name a field, use `rename`" } else { "" };
                errors.at(
                    &setting.name,
                    format_args!("`{name}` goes on the struct or enum, not on a field{hint}"),
                );
            }
            _ => setting.unknown("a field", &FIELD_OPTIONS, errors),
        }
    }
    super::validate::field_options(&settings, errors);
    field
}

/// Those of `alias` or `removed`, in any form that `attrs` has.
fn old_names(setting: &Setting, errors: &mut Errors) -> Vec<Named> {
    if matches!(setting.value, Value::None) {
        errors.at(
            &setting.name,
            format_args!(
                "`{0}` needs the old name, as in `{0} = \"fc1\"`, or several, as in `{0}(fc1, dense)`",
                setting.name
            ),
        );
        return Vec::new();
    }
    names(setting, errors).unwrap_or_default()
}

/// The fields of `attrs(a, b)`, `attrs = "a"` or `attrs = ["a", "b"]`.
fn names(setting: &Setting, errors: &mut Errors) -> Option<Vec<Named>> {
    let list = match &setting.value {
        Value::List(tokens) => tokens.clone(),
        Value::Equals(tokens) if !tokens.is_empty() => match tokens.clone().into_iter().next() {
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Bracket => group.stream(),
            _ => tokens.clone(),
        },
        _ => {
            errors.at(
                &setting.name,
                "`attrs` needs the fields to record, as in `attrs(width, depth)` or `attrs = \"width\"`",
            );
            return None;
        }
    };
    Some(attribute::split_at_commas(list).into_iter().filter_map(|tokens| name(tokens, errors)).collect())
}

fn name(tokens: TokenStream, errors: &mut Errors) -> Option<Named> {
    let parser = |input: ParseStream<'_>| match () {
        () if input.peek(LitStr) => Ok(input.parse::<LitStr>()?.value()),
        () if input.peek(LitInt) => Ok(input.parse::<LitInt>()?.base10_digits().to_owned()),
        () => Ok(Ident::parse_any(input)?.unraw().to_string()),
    };
    let text = syn::parse::Parser::parse2(parser, tokens.clone());
    if text.is_err() {
        errors.at(tokens.to_token_stream(), "expected the name of a field, with commas between names");
    }
    text.ok().map(|text| Named { text, tokens })
}
