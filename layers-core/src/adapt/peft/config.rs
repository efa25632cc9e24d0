//! What the `adapter_config.json` of PEFT says.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::adapt::lora::DEFAULT_ALPHA;
use crate::error::{Result, bail, ensure};
use crate::module::path::with_parents;

/// Options that change what an adapter computes, in ways that ours do not. So do new variants, whose options are called
/// `use_*` or `*_config`, but for those that are harmless.
const UNSUPPORTED: [&str; 5] = [
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
];
const HARMLESS: [&str; 5] =
    ["corda_config", "eva_config", "loftq_config", "megatron_config", "runtime_config"];

#[derive(Deserialize)]
pub(super) struct Config {
    /// What the file calls each of the model's paths, which an `alias` may have changed.
    #[serde(skip)]
    pub(super) former: IndexMap<String, String>,
    peft_type: String,
    peft_version: Option<String>,
    lora_alpha: Option<f64>,
    #[serde(default)]
    alpha_pattern: IndexMap<String, f64>,
    #[serde(default)]
    pub(super) use_rslora: bool,
    /// Whether the last target's weight is `[in, out]`.
    #[serde(default)]
    pub(super) fan_in_fan_out: bool,
    #[serde(default)]
    init_lora_weights: Value,
    modules_to_save: Option<Vec<String>>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.peft_type == "LORA",
            Checkpoint,
            "it is an adapter of the type {:?}, not LORA",
            self.peft_type
        );
        let is_set = |it: &Value| ![json!(null), json!(false), json!([]), json!({})].contains(it);
        let is_variant =
            |name: &str| (name.starts_with("use_") || name.ends_with("_config")) && !HARMLESS.contains(&name);
        if let Some((name, _)) = self
            .others
            .iter()
            .find(|(name, it)| is_set(it) && (UNSUPPORTED.contains(&name.as_str()) || is_variant(name)))
        {
            bail!(
                Checkpoint,
                "it has the option `{name}`, which is not implemented; merge it into the model with PEFT"
            );
        }
        let init =
            self.init_lora_weights.as_str().filter(|it| !["gaussian", "eva", "orthogonal"].contains(it));
        ensure!(
            init.is_none(),
            Checkpoint,
            "its `init_lora_weights` of {} changed the model's own weights; convert it to plain LoRA with PEFT",
            self.init_lora_weights
        );
        if let Some(key) =
            self.alpha_pattern.keys().find(|it| it.contains(['*', '+', '?', '(', '[', '|', '\\', '$', '{']))
        {
            bail!(
                Checkpoint,
                "its `alpha_pattern` has the regular expression `{key}`; list the names that it stands for"
            );
        }
        Ok(())
    }

    /// Before version 0.22, PEFT added the term of an attention's `out_proj` twice.
    pub(super) fn doubles_out_proj(&self) -> bool {
        let numbers =
            self.peft_version.iter().flat_map(|it| it.split('.')).map_while(|it| it.parse::<u32>().ok());
        numbers.lt([0, 22])
    }

    fn in_file<'a>(&'a self, path: &'a str) -> &'a str {
        self.former.get(path).map_or(path, String::as_str)
    }

    /// Whether PEFT trained a copy of the cell that holds this weight.
    pub(super) fn copies(&self, path: &str) -> bool {
        with_parents(self.in_file(path))
            .any(|cell| self.modules_to_save.iter().flatten().any(|it| cell.ends_with(it)))
    }

    /// A key of the pattern is the end of a path, or after `^` all of it. A dot in it stands for any character.
    pub(super) fn alpha_of(&self, owner: &str) -> f64 {
        let owner = self.in_file(owner);
        let is_like = |key: &str, path: &str| {
            key.chars().count() == path.chars().count()
                && key.chars().zip(path.chars()).all(|(a, b)| a == b || a == '.')
        };
        let ends = || owner.match_indices('.').map(|(at, _)| &owner[at + 1..]).chain([owner]);
        let matches = |key: &str| {
            key.strip_prefix('^').map_or_else(|| ends().any(|it| is_like(key, it)), |it| is_like(it, owner))
        };
        self.alpha_pattern
            .iter()
            .find(|it| matches(it.0))
            .map_or(self.lora_alpha.unwrap_or(DEFAULT_ALPHA), |it| *it.1)
    }
}
