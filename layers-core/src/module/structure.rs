//! A model's structure as data: what a checkpoint holds besides the weights.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::build::require_built;
use super::describe::describe_briefly;
use super::field::{CellView, Field, Part, Skipped, View};
use super::fingerprint::without_draws;
use super::init_args::Edition;
use super::lazy::not_built;
use super::node::{CellType, DerivedNode, MAX_DEPTH, Node, NodeId, RECOMPUTED, Types, WeightNode};
use super::parameters::parameters;
use super::path::join;
use super::rebuild::{Builder, Source};
use super::secrets::shown;
use super::syntax::EDITED;
use super::unknowns::unmarked;
use super::value::Arg;
use super::{Init, Module, Slot, registry};
use crate::error::{Error, Result, err};

/// The nodes are a flat list, so that parsing a file needs no recursion however deep the model is.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Structure {
    /// The name under which the root's type is registered, if it is.
    pub(crate) registered: Option<String>,
    pub(crate) root: NodeId,
    pub(crate) nodes: Vec<Node>,
    /// A file has these under a key of their own, which earlier readers pass over, and earlier files lack.
    #[serde(skip)]
    pub(crate) types: Option<Types>,
}

impl Structure {
    /// The structure of `model` as it is now, or why it could not be rebuilt.
    pub(crate) fn of(model: &dyn Field) -> Result<Self> {
        // `Net::load` and `load_any` open the same file, so the root's own box is not part of it.
        let model = unboxed(model);
        require_built(model)?;
        let mut writer = Writer::default();
        let root = writer.field(model, None, "", 0)?;
        if let Some((path, _)) = writer.undeclared.first() {
            let lines: IndexSet<&str> = writer.undeclared.iter().map(|(_, line)| line.as_str()).collect();
            let why =
                format!("its type is not declared for the box that holds it. {}", registry::to_paste(lines));
            return Err(err!(Checkpoint, "`{path}` could not be rebuilt from a file: {why}"));
        }
        let registered = writer.name_of(model, root, TypeId::of::<Box<dyn Module>>()).ok().flatten();
        Ok(Self { registered, root, nodes: writer.nodes, types: Some(writer.types) })
    }

    /// The model as a `T`, which may be a `Box<dyn Forward>` or a `Box<dyn Module>`.
    pub(crate) fn build<T: Field>(self, source: Source<'_>) -> Result<T> {
        T::field_build(
            self.root,
            &mut Builder::new(self.nodes, (self.root, self.registered), self.types, source),
        )
    }

    pub(crate) fn has_derived_weights(&self) -> bool {
        self.nodes.iter().any(|it| matches!(it, Node::Param { derived: Some(_), .. }))
    }

    pub(crate) fn is_in_evaluation(&self) -> bool {
        !self
            .nodes
            .iter()
            .any(|it| matches!(it, Node::Mode { training: true } | Node::Param { training: true, .. }))
    }
}

fn unboxed(field: &dyn Field) -> &dyn Field {
    match field.field_view() {
        View::Boxed(inner, ..) | View::Inner(inner) => unboxed(inner),
        _ => field,
    }
}

/// The name of the type in the last of several boxes.
fn innermost_name(field: &dyn Field, outer: &'static str) -> &'static str {
    match field.field_view() {
        View::Boxed(inner, _, name) => innermost_name(inner, name),
        View::Inner(inner) => innermost_name(inner, outer),
        _ => outer,
    }
}

fn is_recomputed(field: &dyn Field) -> bool {
    field.field_is_recomputed()
        || matches!(field.field_view(), View::Boxed(inner, ..) | View::Inner(inner) if is_recomputed(inner))
}

#[derive(Default)]
struct Writer {
    nodes: Vec<Node>,
    types: Types,
    first_paths: HashMap<u64, String>,
    streams: IndexSet<usize>,
    /// The path of each boxed cell that could not be rebuilt, and the line that would mend that.
    undeclared: Vec<(String, String)>,
}

fn refusal(path: &str, why: impl std::fmt::Display) -> Error {
    let place = if path.is_empty() { "the model".to_owned() } else { format!("`{path}`") };
    err!(Checkpoint, "{place} could not be rebuilt from a file: {why}. `save_weights` still works")
}

/// The end of a sentence on why a skipped field would not come back from a file.
fn loss(skipped: &Skipped<'_>) -> Option<&'static str> {
    if skipped.states_default {
        return None;
    }
    match without_draws(skipped.is_default) {
        Some(true) => None,
        Some(false) => Some(
            "is skipped, so loading would reset it; remove `skip` to save it (with `#[cell(arg)]` for a type \
             of your own), or write `#[cell(skip, default)]` if it may be lost, as a cache or a secret may",
        ),
        None => Some(
            "is skipped and has no default, as a closure has none, or none that it can be compared with; if it may be lost, write `#[cell(skip, default)]` or `default = ..`",
        ),
    }
}

fn check_depth(path: &str, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(refusal(path, format_args!("it is nested more than {MAX_DEPTH} levels deep")));
    }
    Ok(())
}

impl Writer {
    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The name that rebuilds `cell`, which was written as `node`, into a box.
    fn name_of(
        &self,
        cell: &dyn Field,
        node: NodeId,
        box_type: TypeId,
    ) -> Result<Option<String>, &'static str> {
        let origin = self.types.get(&node).map(|it| it.origin.as_str());
        registry::name_of((cell as &dyn Any).type_id(), origin, box_type)
    }

    /// `owner` is the nearest cell around `field`.
    fn field(
        &mut self,
        field: &dyn Field,
        owner: Option<&dyn Field>,
        path: &str,
        depth: usize,
    ) -> Result<NodeId> {
        check_depth(path, depth)?;
        field.field_check().map_err(|why| refusal(path, why))?;
        let mut child = |key: &str, child| self.field(child, owner, &join(path, key), depth + 1);
        let node = match field.field_view() {
            View::Inner(inner) => return self.field(inner, owner, path, depth),
            View::Value(value) => value.encode().map_err(|why| refusal(path, why))?,
            View::Size(size) => {
                size.get().ok_or_else(not_built)?.encode().map_err(|why| refusal(path, why))?
            }
            View::None => Node::None,
            View::Some(inner) => Node::Some(child("", inner)?),
            View::List(items) | View::Tuple(items) => Node::List(
                items
                    .into_iter()
                    .enumerate()
                    .map(|(i, item)| child(&i.to_string(), item))
                    .collect::<Result<_>>()?,
            ),
            View::Map(entries) => Node::Map(
                entries
                    .into_iter()
                    .map(|(key, item)| Ok((key.clone(), child(&key, item)?)))
                    .collect::<Result<_>>()?,
            ),
            View::Boxed(inner, box_type, type_name) => {
                let (prefix, inner) = (if is_recomputed(inner) { RECOMPUTED } else { "" }, unboxed(inner));
                let content = child("", inner)?;
                let registered = self
                    .name_of(inner, content, box_type.id)
                    .map_err(|why| refusal(path, format_args!("{} {why}", describe_briefly(inner))))?;
                let registered = registered.unwrap_or_else(|| {
                    self.undeclared.push((
                        path.to_owned(),
                        registry::declaration(innermost_name(field, type_name), box_type),
                    ));
                    String::new()
                });
                Node::Boxed { registered: prefix.to_owned() + &registered, content }
            }
            View::Cell(cell) => return self.cell(&cell, path, depth),
            View::Param(param) => {
                let weight = self.weight(param.slot(), path)?;
                let parts = param
                    .parts(path)
                    .into_iter()
                    .map(|(path, part)| self.field(part, owner, &path, depth + 1));
                let parts = parts.collect::<Result<_>>()?;
                let derived = param.rule().map(|rule| DerivedNode { rule, parts });
                Node::Param { weight, training: param.mode.state().is_training(), derived }
            }
            View::Buffer(buffer) => Node::Buffer(self.weight(buffer.slot(), path)?),
            View::Mode(mode) => Node::Mode { training: mode.state().is_training() },
            View::Stream(stream) => {
                let (seed, draws) = stream.position();
                Node::Stream { id: self.streams.insert_full(stream.identity()).0, seed, draws }
            }
            View::InitArgs(recorded) => {
                let owned = |(name, text): (&str, Cow<'_, str>)| (name.to_owned(), unmarked(&text));
                let shown = shown(recorded, Edition::Current, owner);
                let entries = shown.map(|all| all.into_iter().filter(|it| it.0 != EDITED).map(owned));
                let edit =
                    owner.filter(|it| recorded.is_outdated(*it)).map(|_| (EDITED.into(), String::new()));
                Node::InitArgs(entries.map(|all| all.chain(edit).collect()))
            }
        };
        Ok(self.add(node))
    }

    fn cell(&mut self, cell: &CellView<'_>, path: &str, depth: usize) -> Result<NodeId> {
        let (owner, mut fields, mut lost) = (cell.module.as_field(), IndexMap::new(), None);
        owner.field_skipped(&mut |skipped| lost = lost.or_else(|| Some((skipped.name, loss(&skipped)?))));
        if let Some((field, why)) = lost {
            return Err(refusal(path, format_args!("the field `{field}` of {} {why}", cell.info.title())));
        }
        for (info, part) in cell.entries() {
            let node = match part {
                Part::Field(field, _) => {
                    self.field(field, Some(owner), &join(path, info.key(field)), depth + 1)?
                }
                Part::Arg(value) => {
                    let path = join(path, info.name);
                    check_depth(&path, depth + 1)?;
                    self.add(value.encode_checked().map_err(|why| refusal(&path, why))?)
                }
                Part::Skipped => continue,
            };
            fields.insert(info.name.to_owned(), node);
        }
        let node = self.add(Node::Cell {
            name: cell.info.registered_name(),
            variant: cell.info.variant.map(str::to_owned),
            fields,
        });
        if let Some(origin) = cell.info.origin() {
            self.types.insert(node, CellType { origin: origin.to_owned(), parameters: parameters(owner) });
        }
        Ok(node)
    }

    fn weight(&mut self, slot: &Slot, path: &str) -> Result<WeightNode> {
        let tensor = self.first_paths.entry(slot.id()).or_insert_with(|| path.to_owned()).clone();
        // JSON would write an infinite bound as `null`, which does not read back.
        let init = slot
            .init()
            .filter(|init| serde_json::to_value(init).and_then(serde_json::from_value::<Init>).is_ok());
        let shape = slot
            .shape()
            .iter()
            .map(|dim| dim.size())
            .collect::<Result<_>>()
            .map_err(|why| refusal(path, why.message()))?;
        Ok(WeightNode { tensor, shape, frozen: slot.is_frozen(), init })
    }
}
