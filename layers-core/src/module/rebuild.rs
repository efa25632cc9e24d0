//! Building a model from its [`Structure`](super::structure::Structure) or its text, field by field.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::Slot;
use super::dropped::Dropped;
use super::info::{CellInfo, Kind};
use super::node::{CellType, MAX_DEPTH, Node, NodeId, Types, WeightNode};
use super::path::join;
use super::syntax::{Form, Mistake, Parsed, Syntax, mistake};
use super::text_value;
use super::value::decode;
use crate::error::{Error, Result, err};
use crate::printable::some_of;
use crate::tensor::{RandomStream, Tensor};

/// The most cells, weights and values that a text may make. A short one can ask for copies of copies.
pub(crate) const MAX_PARTS: usize = 1_000_000;

pub(crate) type BuildFn<T> = fn(NodeId, &mut Builder<'_>) -> Result<T>;

/// Gives the values stored under a key. It is asked once for each weight, tied or not.
pub(super) type Source<'a> = &'a mut dyn FnMut(&str) -> Result<Tensor>;

pub struct Builder<'a> {
    /// Each is taken once, so a corrupt file can make no cycle and no more parts than it has nodes.
    nodes: Vec<Option<Node>>,
    /// The root, and the registered name that lets it be built into a box.
    root: (NodeId, Option<String>),
    types: Option<Types>,
    source: Source<'a>,
    slots: HashMap<String, Arc<Slot>>,
    streams: HashMap<usize, RandomStream>,
    path: String,
    depth: usize,
    pub(super) fields: Fields,
    pub(super) reading: Reading<'a>,
    pub(super) dropped: Dropped,
}

/// How far the reading of a text has come.
#[derive(Default)]
pub(super) struct Reading<'a> {
    /// `None` for a file.
    pub(super) text: Option<&'a str>,
    /// Where the last value that was taken begins.
    pub(super) at: usize,
    pub(super) parts: usize,
    /// Whether one value may stand for a list, as the built-in layers' constructors allow.
    pub(super) takes_one_for_all: bool,
    /// Whether this has been read once already, as a part of another type of the same name.
    pub(super) is_second_look: bool,
    /// The message for each place at which a box of a type could not be read, so that none is tried twice.
    pub(super) failures: HashMap<(usize, TypeId), String>,
}

/// Builds one field of a cell. Generated code has these in a table, so that it needs no control flow of its own.
pub type BuildAny = fn(NodeId, &mut Builder<'_>) -> Result<Box<dyn Any>>;

/// The fields of one cell that are still to be built.
pub(super) struct Nodes {
    pub(super) variant: usize,
    pub(super) by_name: IndexMap<String, NodeId>,
    pub(super) parameters: Option<(usize, String)>,
}

/// The fields of the cell that was opened last, built. Generated code would have to drop them if it held them.
#[derive(Default)]
pub(super) struct Fields {
    /// Each holds an `Option` of its field's type. There is none for a field that is skipped or takes its default.
    values: Vec<Option<Box<dyn Any>>>,
    /// The generic parameters that a text names, and where.
    pub(super) parameters: Option<(usize, String)>,
}

pub(crate) fn too_large() -> String {
    format!("a model from a text may have {MAX_PARTS} cells, weights and values, and no more")
}

/// The advice for a file that has the fields `old` where the cell has `new`. Only the user can pair several.
fn changed_fields(cell: &str, old: &[String], new: &[&str]) -> String {
    let (olds, name) =
        (some_of(old.iter().map(|it| format!("`{it}`"))), if let [only] = old { only } else { "its_name" });
    let renamed = match new {
        [] => String::new(),
        _ => format!(
            "if one is now {}, put `#[cell(alias = {name:?})]` on that, and ",
            some_of(new.iter().map(|it| format!("`{it}`")))
        ),
    };
    format!(
        "the file has fields that `{cell}` lacks: {olds}; {renamed}if one is gone, put `#[cell(removed({name:?}))]` on `{cell}`"
    )
}

/// The last arm of a derived `match` on what `Builder::cell` gives.
pub fn no_such_variant() -> ! {
    unreachable!("`Builder::cell` gives the position of a variant")
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        nodes: Vec<Node>,
        root: (NodeId, Option<String>),
        types: Option<Types>,
        source: Source<'a>,
    ) -> Self {
        let (nodes, slots, streams) = (nodes.into_iter().map(Some).collect(), HashMap::new(), HashMap::new());
        Self {
            nodes,
            root,
            types,
            source,
            slots,
            streams,
            path: String::new(),
            depth: 0,
            fields: Fields::default(),
            reading: Reading::default(),
            dropped: Dropped::default(),
        }
    }

    pub(super) fn of_text(text: &'a str, source: Source<'a>) -> Self {
        let reading = Reading { text: Some(text), ..Reading::default() };
        Self { reading, ..Self::new(Vec::new(), (0, None), None, source) }
    }

    pub(super) fn add(&mut self, syntax: Syntax) -> NodeId {
        self.nodes.push(Some(Node::Text(syntax)));
        self.nodes.len() - 1
    }

    pub(super) fn text_at(&self, node: NodeId) -> Option<&Syntax> {
        match self.nodes.get(node)? {
            Some(Node::Text(Syntax { form: Form::Spread(_, otherwise), .. })) => Some(otherwise),
            Some(Node::Text(syntax)) => Some(syntax),
            _ => None,
        }
    }

    pub(super) fn take_text(&mut self, node: NodeId) -> Result<Syntax> {
        match self.take(node)? {
            Node::Text(syntax) => Ok(syntax),
            other => Err(self.mismatch("a text", &other)),
        }
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.reading.parts > MAX_PARTS
    }

    pub(super) fn checked<T>(&self, parsed: Parsed<T>) -> Result<T> {
        parsed.map_err(|mistake| mistake.in_text(self.reading.text.unwrap_or_default()))
    }

    pub(crate) fn error(&self, why: impl Display) -> Error {
        if let Some(text) = self.reading.text {
            Mistake { at: Some(self.reading.at), message: why.to_string() }.in_text(text)
        } else if self.path.is_empty() {
            err!(Checkpoint, "{why}")
        } else {
            err!(Checkpoint, "at `{}`: {why}", self.path)
        }
    }

    pub(super) fn mismatch(&self, expected: &str, found: &Node) -> Error {
        let found = match found {
            Node::Value(_) | Node::Cbor(_) => "a plain value",
            Node::None | Node::Some(_) => "an `Option`",
            Node::List(_) => "a list",
            Node::Map(_) => "a map",
            Node::Boxed { .. } => "a boxed cell",
            Node::Cell { name, .. } => &format!("a `{name}`"),
            Node::Param { .. } => "a parameter",
            Node::Buffer(_) => "a buffer",
            Node::Mode { .. } => "a mode",
            Node::Stream { .. } => "a random stream",
            Node::InitArgs(_) => "recorded arguments",
            Node::Text(syntax) => return self.checked(syntax.is_not::<()>(expected)).unwrap_err(),
        };
        self.error(format_args!("expected {expected}, but the file holds {found}"))
    }

    pub(super) fn take(&mut self, node: NodeId) -> Result<Node> {
        if let Some(syntax) = self.text_at(node).cloned() {
            (self.reading.at, self.reading.parts) = (syntax.at.start, self.reading.parts + 1);
            return if self.is_exhausted() { Err(self.error(too_large())) } else { Ok(Node::Text(syntax)) };
        }
        let taken = self.nodes.get_mut(node).and_then(Option::take);
        taken.ok_or_else(|| {
            self.error(format_args!("the structure is corrupt: node {node} is missing or used twice"))
        })
    }

    pub(super) fn child<T>(&mut self, key: &str, node: NodeId, build: BuildFn<T>) -> Result<T> {
        let outer = self.descend(key)?;
        let built = build(node, self);
        self.ascend(outer);
        built
    }

    /// Gives the length of the path to return to.
    #[inline(never)]
    fn descend(&mut self, key: &str) -> Result<usize> {
        // One level more than a file may have, for the box that `load_any` puts around the root.
        if self.depth > MAX_DEPTH {
            return Err(err!(Checkpoint, "the structure is nested more than {MAX_DEPTH} levels deep"));
        }
        let outer = self.path.len();
        (self.path, self.depth) = (join(&self.path, key), self.depth + 1);
        Ok(outer)
    }

    #[inline(never)]
    fn ascend(&mut self, outer: usize) {
        self.path.truncate(outer);
        self.depth -= 1;
    }

    pub(super) fn value<T: DeserializeOwned>(&mut self, node: NodeId) -> Result<T> {
        let node = self.take(node)?;
        if let Node::Text(syntax) = &node {
            return self.checked(text_value::read(syntax, self.reading.text.unwrap_or_default()));
        }
        decode(&node).ok_or_else(|| self.mismatch("a plain value", &node))?.map_err(|why| self.error(why))
    }

    pub(super) fn option(&mut self, node: NodeId) -> Result<Option<NodeId>> {
        match self.take(node)? {
            Node::None => Ok(None),
            Node::Some(inner) => Ok(Some(inner)),
            Node::Text(syntax) => Ok(self.checked(syntax.option())?.map(|inner| self.add(inner.clone()))),
            other => Err(self.mismatch("an `Option`", &other)),
        }
    }

    pub(super) fn list(&mut self, node: NodeId, length: Option<usize>) -> Result<Vec<NodeId>> {
        match (self.take(node)?, length) {
            (Node::List(items), Some(length)) if items.len() != length => {
                Err(self.error(format_args!("expected {length} items, but the file holds {}", items.len())))
            }
            (Node::List(items), _) => Ok(items),
            (Node::Text(syntax), _) => {
                let items = match (&syntax.form, length) {
                    (Form::List(items), _) if length.is_none_or(|it| it == items.len()) => items.to_vec(),
                    (Form::Number(_) | Form::Unknown | Form::Missing(_), _)
                        if self.reading.takes_one_for_all =>
                    {
                        vec![syntax; length.unwrap_or(1)]
                    }
                    (_, Some(length)) => self.checked(syntax.is_not(format_args!("a list of {length}")))?,
                    (_, None) => self.checked(syntax.is_not("a list"))?,
                };
                Ok(items.into_iter().map(|item| self.add(item)).collect())
            }
            (other, _) => Err(self.mismatch("a list", &other)),
        }
    }

    pub(super) fn map(&mut self, node: NodeId) -> Result<IndexMap<String, NodeId>> {
        if let Some(Some(Node::Text(Syntax {
            form: Form::Map(entries) | Form::Spread(entries, _), ..
        }))) = self.nodes.get(node)
        {
            let mut map = IndexMap::new();
            for (key, value) in Arc::clone(entries).iter() {
                let name = self.checked(key.key())?;
                if map.insert(name.to_owned(), self.add(value.clone())).is_some() {
                    return self.checked(mistake(key.at.start, "this key is given twice"));
                }
            }
            return Ok(map);
        }
        match self.take(node)? {
            Node::Map(entries) => Ok(entries),
            other => Err(self.mismatch("a map", &other)),
        }
    }

    /// The registered name and the node of a box's content.
    pub(super) fn boxed(&mut self, node: NodeId) -> Result<(String, NodeId)> {
        match &self.root {
            (root, Some(name)) if self.depth == 0 => Ok((name.clone(), *root)),
            (_, None) if self.depth == 0 => {
                Err(self.error("the model's type was generic or its name was ambiguous, so load it by its type: `Type::load(path)`"))
            }
            _ => match self.take(node)? {
                Node::Boxed { registered, content } => Ok((registered, content)),
                other => Err(self.mismatch("a boxed cell", &other)),
            },
        }
    }

    pub(super) fn type_of(&self, node: NodeId) -> Option<&CellType> {
        self.types.as_ref()?.get(&node)
    }

    pub(super) fn is_derived(&self, node: NodeId) -> bool {
        matches!(self.nodes.get(node), Some(Some(Node::Param { derived: Some(_), .. })))
    }

    pub(super) fn slot(&mut self, weight: WeightNode) -> Result<Arc<Slot>> {
        if let Some(tied) = self.slots.get(&weight.tensor) {
            return Ok(Arc::clone(tied));
        }
        let (tensor, WeightNode { tensor: key, shape, .. }) = ((self.source)(&weight.tensor)?, &weight);
        if tensor.sizes()? != *shape {
            return Err(err!(
                Checkpoint,
                "`{key}` is {shape:?} in its structure, but the tensor is {}",
                tensor.shape()
            ));
        }
        let slot = Slot::filled(&tensor, weight.init)?;
        slot.set_frozen(weight.frozen);
        self.slots.insert(weight.tensor, Arc::clone(&slot));
        Ok(slot)
    }

    pub(super) fn stream(&mut self, node: NodeId) -> Result<RandomStream> {
        match self.take(node)? {
            Node::Stream { id, seed, draws } => {
                Ok(self.streams.entry(id).or_insert_with(|| RandomStream::at((seed, draws))).share())
            }
            Node::Text(syntax) if syntax.is_missing() || syntax.word() == Some("RandomStream") => {
                Ok(RandomStream::new())
            }
            other => Err(self.mismatch("a random stream", &other)),
        }
    }

    /// Builds the fields of a cell of the type that `variants` describe: one struct, or the variants of an enum.
    /// `builds` has a row for each, with `None` for a skipped field. Gives the position of the one that it is.
    pub fn cell(
        &mut self,
        node: NodeId,
        variants: &'static [CellInfo],
        builds: &[&[Option<BuildAny>]],
    ) -> Result<usize> {
        let (Nodes { variant, by_name, parameters }, mut values) = (self.open(node, variants)?, Vec::new());
        for (index, (info, build)) in variants[variant].fields.iter().zip(builds[variant]).enumerate() {
            values.push(match (build, by_name.get(info.name)) {
                (Some(build), Some(&node)) => {
                    Some(self.child(if info.flatten { "" } else { info.name }, node, *build)?)
                }
                (Some(_), None) if !info.has_default => return Err(self.lacks(&variants[variant], index)),
                (None, Some(&node)) => {
                    self.drop_value(node);
                    None
                }
                _ => None,
            });
        }
        self.fields = Fields { values, parameters };
        Ok(variant)
    }

    /// For a field that has come to be skipped since the file was saved.
    fn drop_value(&mut self, node: NodeId) {
        match self.nodes.get_mut(node).and_then(Option::take) {
            Some(Node::Value(value)) => self.dropped.add_value(&value),
            Some(Node::Some(inner)) => self.drop_value(inner),
            _ => {}
        }
    }

    #[inline(never)]
    fn built(&mut self, index: usize) -> Option<&mut dyn Any> {
        self.fields.values[index].as_deref_mut()
    }

    /// The field at `index` of that cell, or `default` if the file lacks it.
    #[inline(never)]
    pub fn given<T: 'static>(&mut self, index: usize, default: Option<fn() -> T>) -> T {
        match (self.built(index).and_then(|it| it.downcast_mut().and_then(Option::take)), default) {
            (Some(value), _) => value,
            (None, default) => default.expect("`cell` has built each field that has no default")(),
        }
    }

    fn open(&mut self, node: NodeId, variants: &'static [CellInfo]) -> Result<Nodes> {
        let expected = variants.first().map(CellInfo::registered_name).unwrap_or_default();
        let (name, variant, nodes) = match self.take(node)? {
            Node::Cell { name, variant, fields } => (name, variant, fields),
            Node::Text(syntax) => return self.cell_of_text(&syntax, variants),
            other => return Err(self.mismatch(&format!("a `{expected}`"), &other)),
        };
        if name != expected && !variants.first().is_some_and(|info| info.aliases.contains(&name.as_str())) {
            let are_own = [&name, &expected].iter().all(|it| !it.starts_with("layers."));
            let mend = format!("; if that is its old name, put `#[cell(alias = {name:?})]` on `{expected}`");
            let mend = if are_own { mend.as_str() } else { "" };
            return Err(
                self.error(format_args!("expected a `{expected}`, but the file holds a `{name}`{mend}"))
            );
        }
        let Some(position) = variants.iter().position(|info| info.is_variant(variant.as_deref())) else {
            let variant = variant.unwrap_or_default();
            return Err(self.error(format_args!(
                "`{expected}` has no variant `{variant}`; if it was renamed, put `#[cell(alias = {variant:?})]` on it"
            )));
        };
        let (info, mut by_name, mut unknown) = (&variants[position], IndexMap::new(), Vec::new());
        for (name, node) in nodes.into_iter().filter(|(name, _)| !info.removed.contains(&name.as_str())) {
            match info.fields.iter().find(|field| field.is_named(&name)) {
                Some(field) if by_name.insert(field.name.to_owned(), node).is_none() => {}
                _ => unknown.push(name),
            }
        }
        if !unknown.is_empty() {
            let new =
                info.fields.iter().filter(|field| field.ty.is_some() && !by_name.contains_key(field.name));
            return Err(self.error(changed_fields(
                &info.title(),
                &unknown,
                &Vec::from_iter(new.map(|it| it.name)),
            )));
        }
        self.require_order(info, &by_name)?;
        Ok(Nodes { variant: position, by_name, parameters: None })
    }

    fn require_order(&self, info: &CellInfo, saved: &IndexMap<String, NodeId>) -> Result<()> {
        let layers = info.fields.iter().filter(|it| info.is_chain && it.kind() == Some(Kind::Cell));
        let places: Vec<_> = layers.filter_map(|it| Some((it.name, saved.get_index_of(it.name)?))).collect();
        let Some([(first, _), (second, _)]) = places.windows(2).find(|pair| pair[0].1 > pair[1].1) else {
            return Ok(());
        };
        Err(self.error(format_args!(
            "`{}` calls `{first}` before `{second}`, but called it after when the file was saved; put the fields back in \
             that order, or for the new one, construct the model and call `load_weights`",
            info.title()
        )))
    }

    /// The names of all boxed cells that are still to be built.
    pub(super) fn boxed_names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| match node {
            Some(Node::Boxed { registered, .. }) => Some(registered.as_str()),
            _ => None,
        })
    }

    /// Whether the file is of the first layout, which recorded the arguments of skipped fields too.
    pub(super) fn may_hold_secrets(&self) -> bool {
        self.types.is_none()
    }

    /// The value of a skipped field.
    pub fn absent<T>(&self, info: &CellInfo, index: usize, default: Option<fn() -> T>) -> Result<T> {
        default.map(|make| make()).ok_or_else(|| self.lacks(info, index))
    }

    #[cold]
    fn lacks(&self, info: &CellInfo, index: usize) -> Error {
        let (cell, field) = (info.title(), info.fields[index].name);
        self.error(format_args!(
            "the file lacks the field `{field}` of `{cell}`; `#[cell(default)]` on it lets older files load, or `default = value`"
        ))
    }
}
