//! Nested boxes and arrows, written as Mermaid or DOT.

use indexmap::IndexSet;

use crate::printable::printable;
use crate::tensor::Tensor;

#[derive(Default)]
pub(super) struct Drawing {
    pub(super) items: Vec<Item>,
    /// From an item, to an item, with the shape.
    arrows: IndexSet<(usize, usize, String)>,
}

pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) label: String,
    pub(super) frame: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// An input or an output of the model.
    End,
    Operation,
    Cell,
    Frame,
}

impl Drawing {
    pub(super) fn add(&mut self, item: Item) -> usize {
        self.items.push(item);
        self.items.len() - 1
    }

    pub(super) fn connect(&mut self, from: usize, to: usize, tensor: &Tensor) {
        if from != to {
            self.arrows.insert((from, to, tensor.shape().to_string()));
        }
    }

    pub(super) fn to_mermaid(&self) -> String {
        let quote = |text: &str| format!("\"{}\"", mermaid_text(text));
        let item = |id, kind, label: &str| match (kind, quote(label)) {
            (Kind::End, label) => format!("n{id}([{label}])"),
            (Kind::Operation, label) => format!("n{id}({label})"),
            (Kind::Cell, label) => format!("n{id}[{label}]"),
            (Kind::Frame, label) => format!("subgraph n{id}[{label}]"),
        };
        let arrow = |from, to, shape: &str| format!("n{from} -->|{}| n{to}", quote(shape));
        format!("flowchart TD\n{}", self.lines(&item, "end", &arrow))
    }

    pub(super) fn to_dot(&self) -> String {
        const STYLE: &str = "  graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color=gray60, ranksep=0.2];
  node [fontname=Helvetica, fontsize=11, height=0.3, style=filled, fillcolor=white];
  edge [fontname=Helvetica, fontsize=9, arrowsize=0.6];";
        // Graphviz reads both escapes and HTML's entities in a label.
        let quote = |text: &str| {
            format!(
                "\"{}\"",
                printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
            )
        };
        let item = |id, kind, label: &str| match (kind, quote(label)) {
            (Kind::End, label) => format!("n{id} [label={label}, shape=plaintext];"),
            (Kind::Operation, label) => format!("n{id} [label={label}, shape=oval];"),
            (Kind::Cell, label) => format!("n{id} [label={label}, shape=box, fillcolor=aliceblue];"),
            (Kind::Frame, label) => format!("subgraph cluster_{id} {{ label={label};"),
        };
        let arrow =
            |from, to, shape: &str| format!("n{from} -> n{to} [label={}];", quote(&format!(" {shape}")));
        format!("digraph model {{\n{STYLE}\n{}}}\n", self.lines(&item, "}", &arrow))
    }

    /// The items, each frame with its content and then `close`, followed by the arrows.
    fn lines(
        &self,
        item: &dyn Fn(usize, Kind, &str) -> String,
        close: &str,
        arrow: &dyn Fn(usize, usize, &str) -> String,
    ) -> String {
        let (mut top, mut content) = (Vec::new(), vec![Vec::new(); self.items.len()]);
        for (id, item) in self.items.iter().enumerate().rev() {
            item.frame.map_or(&mut top, |frame| &mut content[frame]).push(id);
        }
        let (mut text, mut open) = (String::new(), vec![top]);
        let mut write = |depth: usize, line: &str| text.extend([&"  ".repeat(depth), line, "\n"]);
        while let Some(next) = open.last_mut().map(Vec::pop) {
            if let Some(id) = next {
                write(open.len(), &item(id, self.items[id].kind, &self.items[id].label));
                open.extend((self.items[id].kind == Kind::Frame).then(|| std::mem::take(&mut content[id])));
            } else if open.pop().is_some() && !open.is_empty() {
                write(open.len(), close);
            }
        }
        self.arrows.iter().for_each(|(from, to, shape)| write(1, &arrow(*from, *to, shape)));
        text
    }
}

/// Mermaid finds directives, Markdown, HTML, formulas and icons even inside quotes. So all but what is sure to be
/// plain is written as `#42;`, the character of that number.
fn mermaid_text(text: &str) -> String {
    let text = printable(text);
    let escape = |(at, c): (usize, char)| {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_plain = match c {
            '[' | ']' | ',' | '/' => true,
            ' ' => !before.is_empty() && !before.ends_with("direction"),
            '_' => before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric),
            // These would begin a list.
            '.' | ')' | '+' | '-' => {
                !before.chars().all(|c| c.is_ascii_digit()) || (c == '.' && !after.starts_with(' '))
            }
            '(' => !before.ends_with(']'),
            ':' => !before.ends_with(']') && after.starts_with(' '),
            _ => c.is_alphanumeric(),
        };
        if is_plain { c.into() } else { format!("#{};", u32::from(c)) }
    };
    text.char_indices().map(escape).collect()
}
