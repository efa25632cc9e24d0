//! What the derive knows about a type, with the spans to report at.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Expr, Generics, Ident, LitStr, Member, Path, Type, WherePredicate};

pub(super) struct Cell<'a> {
    pub(super) ident: &'a Ident,
    pub(super) generics: &'a Generics,
    pub(super) core: Path,
    /// A string, or a constant that may depend on the cell's const parameters.
    pub(super) name: Option<Expr>,
    /// A built-in layer's method for the options that its fields do not show.
    pub(super) also: Option<Path>,
    pub(super) aliases: Vec<Named>,
    pub(super) bound: Option<Vec<WherePredicate>>,
    pub(super) forward: Option<(Derived, Ident)>,
    /// Whether an unknown option looks like one that derives `forward`.
    pub(super) misspelled_forward: bool,
    pub(super) is_enum: bool,
    /// A struct has one.
    pub(super) variants: Vec<Variant<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Derived {
    Chain,
    Residual,
    Delegate,
}

pub(super) struct Variant<'a> {
    pub(super) ident: Option<&'a Ident>,
    pub(super) rename: Option<LitStr>,
    pub(super) attrs: Option<Vec<Named>>,
    pub(super) aliases: Vec<Named>,
    pub(super) removed: Vec<Named>,
    pub(super) fields: Vec<Field<'a>>,
}

/// A name as the user wrote it, quoted or not.
pub(super) struct Named {
    pub(super) text: String,
    pub(super) tokens: TokenStream,
}

pub(super) struct Field<'a> {
    pub(super) member: Member,
    pub(super) ty: &'a Type,
    pub(super) role: Role,
    pub(super) rename: Option<LitStr>,
    pub(super) aliases: Vec<Named>,
    pub(super) flatten: bool,
    pub(super) default: Option<FieldDefault>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Classified by its type's traits.
    Plain,
    Arg,
    Skip,
}

pub(super) enum FieldDefault {
    Trait,
    Value(Box<Expr>),
}

impl Cell<'_> {
    pub(super) fn private(&self) -> TokenStream {
        let core = &self.core;
        quote!(#core::__private)
    }

    /// The name, unless it is computed.
    pub(super) fn literal_name(&self) -> Option<String> {
        match &self.name {
            None => Some(self.ident.unraw().to_string()),
            Some(Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(name), .. })) => Some(name.value()),
            Some(_) => None,
        }
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &Field<'_>> {
        self.variants.iter().flat_map(|variant| &variant.fields)
    }

    /// A `match` on `self` with `arm` for each variant, in which [`binding`] names each field.
    pub(super) fn match_self(&self, arm: impl Fn(usize, &Variant<'_>) -> TokenStream) -> TokenStream {
        let arms = self.variants.iter().enumerate().map(|(index, variant)| {
            let (pattern, body) =
                (variant.construct(|index, _| binding(index).into_token_stream()), arm(index, variant));
            quote!(#pattern => #body,)
        });
        if self.variants.is_empty() { quote!(match *self {}) } else { quote!(match self { #(#arms)* }) }
    }
}

impl Variant<'_> {
    /// The name in text and files.
    pub(super) fn name(&self) -> Option<String> {
        self.rename.as_ref().map(LitStr::value).or_else(|| self.ident.map(|it| it.unraw().to_string()))
    }

    /// `Self::Variant { field: value, .. }`, which is valid for every kind of struct and variant.
    pub(super) fn construct(&self, value: impl Fn(usize, &Field<'_>) -> TokenStream) -> TokenStream {
        let variant = self.ident.into_iter();
        let fields = self.fields.iter().enumerate().map(|(index, field)| {
            let (member, value) = (&field.member, value(index, field));
            quote!(#member: #value)
        });
        quote!(Self #(::#variant)* { #(#fields),* })
    }
}

impl Field<'_> {
    /// The name in the source, without `r#`, or the position.
    pub(super) fn ident(&self) -> String {
        match &self.member {
            Member::Named(ident) => ident.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        }
    }

    /// The name in paths and files.
    pub(super) fn name(&self) -> String {
        self.rename.as_ref().map_or_else(|| self.ident(), LitStr::value)
    }
}

/// The local that holds a reference to the field at `index`.
pub(super) fn binding(index: usize) -> Ident {
    format_ident!("__field{index}", span = Span::mixed_site())
}
