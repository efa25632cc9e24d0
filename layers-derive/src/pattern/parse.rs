//! The grammar of a pattern, which is the same for every macro.

use std::ops::Range;

pub(super) struct Pattern<'a> {
    /// One for each tensor.
    pub(super) inputs: Vec<Vec<Term<'a>>>,
    pub(super) output: Vec<Term<'a>>,
    /// Where the `->` starts.
    pub(super) arrow: usize,
}

/// What stands for one axis of a tensor, or a `...` for several.
pub(super) struct Term<'a> {
    /// Without any `1`, which changes no product.
    pub(super) axes: Vec<Axis<'a>>,
    pub(super) is_group: bool,
    pub(super) place: Range<usize>,
}

#[derive(Clone)]
pub(super) struct Axis<'a> {
    pub(super) text: &'a str,
    /// That of an axis that is written as a number.
    pub(super) size: Option<i64>,
    pub(super) place: Range<usize>,
}

/// A mistake, and the bytes of the pattern that have it.
#[derive(Clone)]
pub(super) struct Fault {
    pub(super) place: Range<usize>,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn new(place: &Range<usize>, message: impl Into<String>) -> Self {
        Self { place: place.clone(), message: message.into() }
    }
}

impl<'a> Pattern<'a> {
    pub(super) fn left(&self) -> impl Iterator<Item = &Axis<'a>> {
        self.inputs.iter().flat_map(|terms| axes(terms))
    }

    pub(super) fn right(&self) -> impl Iterator<Item = &Axis<'a>> {
        axes(&self.output)
    }
}

pub(super) fn axes<'a, 'b>(terms: &'b [Term<'a>]) -> impl Iterator<Item = &'b Axis<'a>> {
    terms.iter().flat_map(|term| &term.axes)
}

impl<'a> Axis<'a> {
    fn new(text: &'a str, place: &Range<usize>) -> Result<Self, Fault> {
        let size = text.parse().ok();
        let message = match text {
            "..." => None,
            "_" => Some("`_` is no axis; give it a name, or write `...` for any number of axes".into()),
            _ if text.contains('.') => {
                Some(format!("`{text}` is no axis; `...` has three dots, and stands alone"))
            }
            _ if size == Some(0) => Some("an axis that is written as a number is at least 1".into()),
            _ if size.is_none() && text.starts_with(char::is_numeric) => {
                Some(format!("`{text}` is neither a name, which starts with a letter, nor a size"))
            }
            _ => None,
        };
        message.map_or(Ok(Self { text, size, place: place.clone() }), |it: String| Err(Fault::new(place, it)))
    }

    pub(super) fn is_ellipsis(&self) -> bool {
        self.text == "..."
    }

    pub(super) fn is_named(&self) -> bool {
        self.size.is_none() && !self.is_ellipsis()
    }
}

/// Each number is an axis of its own.
impl PartialEq for Axis<'_> {
    fn eq(&self, other: &Self) -> bool {
        if self.size.is_some() { self.place == other.place } else { self.text == other.text }
    }
}

pub(super) fn parse(text: &str) -> Result<Pattern<'_>, Fault> {
    let (mut inputs, mut terms, mut arrow) = (Vec::new(), Vec::new(), None);
    let mut group: Option<Term<'_>> = None;
    let unclosed = |group: &Term<'_>| Fault::new(&group.place, "this `(` is never closed");
    for place in tokens(text) {
        let fail = |message: &str| Err(Fault::new(&place, message));
        match (&text[place.clone()], &mut group) {
            ("(", None) => group = Some(Term { axes: Vec::new(), is_group: true, place }),
            ("(", Some(_)) => return fail("groups do not nest; write `(a b c)` for `(a (b c))`"),
            (")", None) => return fail("this `)` closes no group"),
            (")", Some(open)) => {
                open.place.end = place.end;
                terms.extend(group.take());
            }
            (",", Some(_)) => {
                return fail("spaces separate the axes of a group, and commas separate tensors");
            }
            ("->", Some(open)) => return Err(unclosed(open)),
            (",", None) if arrow.is_some() => {
                return fail("there is one result, and spaces separate its axes");
            }
            ("->", None) if arrow.is_some() => return fail("a pattern has one `->`"),
            (separator @ ("," | "->"), None) => {
                inputs.push(std::mem::take(&mut terms));
                arrow = (separator == "->").then_some(place.start);
            }
            (word, group) if word.starts_with(is_in_word) => {
                let axis = Some(Axis::new(word, &place)?).filter(|axis| axis.size != Some(1));
                match group {
                    Some(group) => group.axes.extend(axis),
                    None => terms.push(Term { is_group: axis.is_none(), axes: Vec::from_iter(axis), place }),
                }
            }
            (other, _) => {
                return fail(&format!(
                    "unexpected `{other}`; a pattern has names, numbers, `...`, `( )` and `->`"
                ));
            }
        }
    }
    match (group, arrow) {
        (Some(open), _) => Err(unclosed(&open)),
        (None, None) => {
            Err(Fault::new(&(text.len()..text.len()), "expected `->`, and the axes of the result"))
        }
        (None, Some(arrow)) => Ok(Pattern { inputs, output: terms, arrow }),
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

/// The place of each word, arrow and other character.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = text[end..].trim_start();
        let length = match rest.chars().next()? {
            _ if rest.starts_with("->") => 2,
            first if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            first => first.len_utf8(),
        };
        let start = text.len() - rest.len();
        end = start + length;
        Some(start..end)
    })
}
