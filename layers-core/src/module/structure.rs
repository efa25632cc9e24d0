//! A model's structure as data: what a checkpoint holds besides the weights.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::field::{CellView, Field, Part, View};
use super::init_args::Edition;
use super::parameters::{Parameters, parameters};
use super::walk::join;
use super::{Init, Module, Slot, registry};
use crate::error::{Error, Result, err};

/// The most levels of cells, boxes and containers. Rebuilding recurses, and must not overflow the stack.
pub(crate) const MAX_DEPTH: usize = 256;

/// A position in `Structure::nodes`.
pub type NodeId = usize;

/// Before the registered name of a boxed cell that is inside a `Recompute`.
pub(super) const RECOMPUTED: &str = "layers.Recompute of ";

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

/// For the node of each cell that is not built in.
pub(crate) type Types = BTreeMap<NodeId, CellType>;

/// What tells a cell's type from others of its name.
#[derive(Serialize, Deserialize)]
pub(crate) struct CellType {
    #[serde(rename = "crate")]
    pub(super) origin: String,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub(super) parameters: Parameters,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Node {
    /// Written as JSON. This type keeps the order of a map's entries, which JSON's own would sort.
    Value(#[serde(with = "super::plain::in_json")] ciborium::Value),
    Cbor(Vec<u8>),
    None,
    Some(NodeId),
    List(Vec<NodeId>),
    Map(IndexMap<String, NodeId>),
    Boxed {
        registered: String,
        content: NodeId,
    },
    Cell {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        variant: Option<String>,
        fields: IndexMap<String, NodeId>,
    },
    Param {
        weight: WeightNode,
        training: bool,
    },
    Buffer(WeightNode),
    Mode {
        training: bool,
    },
    /// Nodes with one `id` are one stream.
    Stream {
        id: usize,
        seed: u64,
        draws: u64,
    },
    InitArgs(Option<Vec<(String, String)>>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WeightNode {
    /// The key of the values. Tied weights all give their first path.
    pub(crate) tensor: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) frozen: bool,
    pub(crate) init: Option<Init>,
}

impl Structure {
    /// The structure of `model` as it is now, or why it could not be rebuilt.
    pub(crate) fn of(model: &dyn Field) -> Result<Self> {
        // `Net::load` and `load_any` open the same file, so the root's own box is not part of it.
        let model = unboxed(model);
        let mut writer = Writer::default();
        let root = writer.field(model, None, "", 0)?;
        let registered = writer.name_of(model, root, TypeId::of::<Box<dyn Module>>()).ok();
        Ok(Self { registered, root, nodes: writer.nodes, types: Some(writer.types) })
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
        View::Boxed(inner, _) | View::Inner(inner) => unboxed(inner),
        _ => field,
    }
}

#[derive(Default)]
struct Writer {
    nodes: Vec<Node>,
    types: Types,
    first_paths: HashMap<u64, String>,
    streams: IndexSet<usize>,
}

fn refusal(path: &str, why: impl std::fmt::Display) -> Error {
    let place = if path.is_empty() { "the model".to_owned() } else { format!("`{path}`") };
    err!(Checkpoint, "{place} could not be rebuilt from a file: {why}. `save_weights` still works")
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
    fn name_of(&self, cell: &dyn Field, node: NodeId, box_type: TypeId) -> Result<String, &'static str> {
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
            View::Boxed(inner, box_type) => {
                let (prefix, inner) =
                    if inner.field_is_recomputed() { (RECOMPUTED, unboxed(inner)) } else { ("", inner) };
                let content = child("", inner)?;
                let registered = self.name_of(inner, content, box_type).map_err(|why| {
                    refusal(path, format_args!("{} {why}", super::init_args::describe_briefly(inner)))
                })?;
                Node::Boxed { registered: prefix.to_owned() + &registered, content }
            }
            View::Cell(cell) => return self.cell(&cell, path, depth),
            View::Param(param) => Node::Param {
                weight: self.weight(param.slot(), path)?,
                training: param.mode.state().is_training(),
            },
            View::Buffer(buffer) => Node::Buffer(self.weight(buffer.slot(), path)?),
            View::Mode(mode) => Node::Mode { training: mode.state().is_training() },
            View::Stream(stream) => {
                let (seed, draws) = stream.position();
                Node::Stream { id: self.streams.insert_full(stream.identity()).0, seed, draws }
            }
            View::InitArgs(recorded) => {
                let owned = |(name, text): (&str, &str)| (name.to_owned(), text.to_owned());
                let shown = recorded.shown(Edition::Current, owner);
                Node::InitArgs(shown.map(|all| all.into_iter().map(owned).collect()))
            }
        };
        Ok(self.add(node))
    }

    fn cell(&mut self, cell: &CellView<'_>, path: &str, depth: usize) -> Result<NodeId> {
        let (owner, mut fields, mut lost) = (cell.module.as_field(), IndexMap::new(), None);
        owner.field_skipped(&mut |skipped| lost = lost.or_else(|| Some((skipped.name, skipped.loss()?))));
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
            .map_err(|why| refusal(path, why))?;
        Ok(WeightNode { tensor, shape, frozen: slot.is_frozen(), init })
    }
}
