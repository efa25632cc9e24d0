//! LoRA adapters in the files of PEFT, and the names that it gives their parts.

mod config;
mod load;
mod orientation;
mod save;

use std::collections::HashMap;

pub(super) use {load::load, save::save};

use super::Named;
use crate::module::path::{join, split_last};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PREFIX: &str = "base_model.model";
/// PEFT puts a cell that it adapts under this name.
const WRAPPED: &str = "base_layer";
/// These end keys among the samples. They mark a whole weight that was saved as its base was published, and one whose factors were turned.
const TRANSPOSED: &str = "is_transposed";
const TURNED: &str = "has_turned_factors";

impl Named<'_> {
    fn owner(&self) -> &str {
        split_last(&self.path).0
    }

    /// PEFT has an embedding's factors transposed, each under the other's letter.
    fn is_embedding(&self) -> bool {
        self.cell == "Embedding"
    }

    /// PEFT adapts both projections of such a cell, or neither.
    fn is_of_attention(&self) -> bool {
        self.cell == "MultiheadAttention" && split_last(&self.path).1 == "in_proj_weight"
    }

    /// Of the factors `A` and `B` in a file, within the owner.
    fn names(&self) -> [String; 2] {
        let name = if self.is_of_attention() { "weight" } else { split_last(&self.path).1 };
        match self.is_embedding() {
            true => ["B", "A"].map(|letter| format!("lora_embedding_{letter}")),
            false => ["A", "B"].map(|letter| format!("lora_{letter}.{name}")),
        }
    }

    fn paths(&self) -> [String; 2] {
        self.names().map(|it| join(self.owner(), &it))
    }
}

/// The path of each attention, by that of its `out_proj`.
fn attentions<'a>(all: &'a [Named]) -> HashMap<String, &'a str> {
    all.iter()
        .filter(|it| it.is_of_attention())
        .map(|it| (join(it.owner(), "out_proj"), it.owner()))
        .collect()
}
