//! The parts of a model's structure, as a checkpoint holds them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Init;
use super::rule::Rule;
use super::syntax::Syntax;

/// The most levels of cells, boxes and containers. Rebuilding recurses, and must not overflow the stack.
pub(crate) const MAX_DEPTH: usize = 256;

/// A position in `Structure::nodes`.
pub type NodeId = usize;

/// Before the registered name of a boxed cell that is inside a `Recompute`.
pub(super) const RECOMPUTED: &str = "layers.Recompute of ";

/// For the node of each cell that is not built in.
pub(crate) type Types = BTreeMap<NodeId, CellType>;

/// The text of each generic parameter of a cell, by its name.
pub(super) type Parameters = IndexMap<String, String>;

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
        #[serde(default, skip_serializing_if = "Option::is_none")]
        derived: Option<DerivedNode>,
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
    /// A part of a cell's text, which no file holds. The type that reads it tells which of the above it means.
    #[serde(skip)]
    Text(Syntax),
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

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DerivedNode {
    pub(super) rule: Rule,
    pub(super) parts: Vec<NodeId>,
}
