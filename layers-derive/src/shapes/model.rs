//! A contract, and its text.

use std::fmt;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, Ident, Path};

pub(crate) struct Contract {
    pub(crate) core: Option<Path>,
    /// Each argument or part of one, with its pattern.
    pub(super) inputs: Vec<(Expr, Pattern)>,
    pub(super) output: Pattern,
}

pub(super) enum Pattern {
    /// `_`
    Unchecked,
    Axes(Span, Vec<Axis>),
    Tuple(Span, Vec<Self>),
}

pub(super) enum Axis {
    /// `_`
    Any,
    /// `..` or `..name`
    Rest(Option<Ident>),
    Size(Size),
}

pub(super) enum Size {
    Number(i64),
    Name(Ident),
    /// Rust code, such as `self.width`.
    Value(Box<Expr>),
    Parenthesised(Box<Self>),
    Formula(Box<Self>, char, Box<Self>),
}

impl Contract {
    pub(super) fn axes(&self) -> Vec<&Axis> {
        self.inputs.iter().map(|(_, pattern)| pattern).chain([&self.output]).flat_map(Pattern::axes).collect()
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = &Size> {
        self.axes().into_iter().filter_map(|axis| if let Axis::Size(size) = axis { Some(size) } else { None })
    }

    /// Whether `name` has a pattern, or a part of it has.
    pub(super) fn describes(&self, name: &Ident) -> bool {
        self.inputs.iter().any(|(subject, _)| root(subject) == Some(name))
    }

    /// The section `# Shapes`, as attributes.
    pub(crate) fn documentation(&self) -> TokenStream {
        let inputs =
            self.inputs.iter().map(|(subject, pattern)| format!("- `{}`: `{pattern}`", text(subject)));
        let output =
            (!matches!(self.output, Pattern::Unchecked)).then(|| format!("- output: `{}`", self.output));
        let lines = ["", "# Shapes", ""].map(String::from).into_iter().chain(inputs).chain(output);
        quote!(#(#[doc = #lines])*)
    }
}

impl Pattern {
    pub(super) fn span(&self) -> Span {
        match self {
            Self::Unchecked => Span::call_site(),
            Self::Axes(span, _) | Self::Tuple(span, _) => *span,
        }
    }

    fn axes(&self) -> Vec<&Axis> {
        match self {
            Self::Unchecked => Vec::new(),
            Self::Axes(_, axes) => axes.iter().collect(),
            Self::Tuple(_, parts) => parts.iter().flat_map(Self::axes).collect(),
        }
    }
}

impl Size {
    /// The numbers, names and values in it.
    pub(super) fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Parenthesised(inner) => inner.leaves(),
            Self::Formula(left, _, right) => [left.leaves(), right.leaves()].concat(),
            _ => vec![self],
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Ident> {
        self.leaves()
            .into_iter()
            .filter_map(|leaf| if let Self::Name(name) = leaf { Some(name) } else { None })
    }
}

/// The variable that `subject` is, or is a part of.
pub(super) fn root(subject: &Expr) -> Option<&Ident> {
    match subject {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr),
        Expr::MethodCall(call) => root(&call.receiver),
        Expr::Group(group) => root(&group.expr),
        _ => None,
    }
}

/// Code with a space only between two words, however the compiler spaces its tokens.
pub(super) fn text(code: impl ToTokens) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    code.to_token_stream().to_string().split_whitespace().fold(String::new(), |text, piece| {
        let space = if text.ends_with(is_word) && piece.starts_with(is_word) { " " } else { "" };
        text + space + piece
    })
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchecked => f.write_str("_"),
            Self::Axes(_, axes) => write!(f, "[{}]", list(axes)),
            Self::Tuple(_, parts) => write!(f, "({})", list(parts)),
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("_"),
            Self::Rest(name) => write!(f, "..{}", text(name)),
            Self::Size(size) => size.fmt(f),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Value(code) => f.write_str(&text(code)),
            Self::Parenthesised(inner) => write!(f, "({inner})"),
            Self::Formula(left, op, right) => write!(f, "{left} {op} {right}"),
        }
    }
}
