//! LoRA adapters in the files of PEFT.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Named, parameters, replace};
use crate::checkpoint::{read_tensors, write_tensors};
use crate::error::{Error, Result, bail, did_you_mean, ensure, err};
use crate::file::{NewFile, open_file};
use crate::module::Param;
use crate::module::field::Field;
use crate::module::path::{join, split_last};
use crate::module::rule::Rule;
use crate::tensor::Tensor;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PREFIX: &str = "base_model.model";
/// Options that change what an adapter computes, in ways that ours do not.
const UNSUPPORTED: [&str; 9] = [
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
];

#[derive(Deserialize)]
struct Config {
    peft_type: String,
    lora_alpha: f64,
    #[serde(default)]
    alpha_pattern: IndexMap<String, f64>,
    #[serde(default)]
    use_rslora: bool,
    #[serde(default)]
    init_lora_weights: Value,
    #[serde(flatten)]
    others: HashMap<String, Value>,
}

impl Named<'_> {
    fn owner(&self) -> &str {
        split_last(&self.path).0
    }

    /// PEFT has an embedding's factors transposed, each under the other's letter.
    fn is_embedding(&self) -> bool {
        self.cell == "Embedding"
    }

    /// In a file, of the factors `A` and `B`.
    fn keys(&self) -> [String; 2] {
        let name = split_last(&self.path).1;
        let own = match self.is_embedding() {
            true => ["B", "A"].map(|letter| format!("lora_embedding_{letter}")),
            false => ["A", "B"].map(|letter| format!("lora_{letter}.{name}")),
        };
        own.map(|it| join(&join(PREFIX, self.owner()), &it))
    }

    fn require_untied(&self, all: &[Self]) -> Result<()> {
        match all.iter().find(|it| it.id() == self.id() && it.path != self.path) {
            Some(other) => bail!(
                Checkpoint,
                "`{}` is tied to `{}`, and an adapter here changes both where PEFT's changes one; untie them with `duplicate`, \
                 or keep the whole model with `save`",
                self.path,
                other.path
            ),
            None => Ok(()),
        }
    }
}

pub(super) fn save(model: &dyn Field, folder: &Path) -> Result<()> {
    let all = parameters(model)?;
    let (mut tensors, mut ranks, mut alphas) = (IndexMap::new(), BTreeMap::new(), BTreeMap::new());
    for it in &all {
        let Some((Rule::Lora { alpha }, [down, up])) = it.param.rule().zip(it.param.factors()) else {
            continue;
        };
        it.require_untied(&all)?;
        let [down, up] = [down.slot().values()?, up.slot().values()?];
        ranks.insert(it.owner(), down.dim(0)?.size()?);
        let is_one = alphas.insert(it.owner(), alpha).is_none_or(|other| other == alpha);
        ensure!(
            is_one,
            Checkpoint,
            "a file has one alpha for each cell, but `{}` has two; keep the whole model with `save`",
            it.owner()
        );
        // A filter's second factor is a convolution too.
        let filter = up.shape().spliced(2..2, vec![1.into(); down.ndims() - 2]);
        let factors = if it.is_embedding() { [down.t()?, up.t()?] } else { [down, up.reshape(filter)?] };
        tensors.extend(it.keys().into_iter().zip(factors));
    }
    let Some((&rank, &alpha)) = ranks.values().zip(alphas.values()).next() else {
        bail!(Checkpoint, "the model has no LoRA to save; call `add_lora` first")
    };
    if let Some(lost) = all.iter().find(|it| !it.param.is_frozen()) {
        bail!(
            Checkpoint,
            "`{}` is trainable, and would be lost from a file of adapters alone; call `freeze()` before `add_lora`, or keep \
            the whole model with `save`",
            lost.path
        );
    }
    let targets = Vec::from_iter(ranks.keys().copied());
    ranks.retain(|_, it| *it != rank);
    alphas.retain(|_, it| *it != alpha);
    let anchored = |owner: &str| format!("^{owner}");
    let config = json!({
        "peft_type": "LORA", "r": rank, "lora_alpha": alpha, "target_modules": targets,
        "rank_pattern": BTreeMap::from_iter(ranks.iter().map(|(owner, it)| (anchored(owner), it))),
        "alpha_pattern": BTreeMap::from_iter(alphas.iter().map(|(owner, it)| (anchored(owner), it))),
    });
    std::fs::create_dir_all(folder).map_err(|error| Error::io("write to the folder", folder, error))?;
    let mut file = NewFile::create(&folder.join(CONFIG))?;
    file.write(|out| writeln!(out, "{config:#}"))?;
    write_tensors(folder.join(WEIGHTS), &tensors)?;
    file.commit()
}

pub(super) fn load(model: &mut dyn Field, folder: &Path) -> Result<()> {
    let file = std::io::BufReader::new(DecodeReaderBytes::new(open_file(&folder.join(CONFIG))?));
    let config =
        serde_json::from_reader(file).map_err(|why| err!(Checkpoint, "its {CONFIG} is no adapter's: {why}"));
    let older =
        Some(folder.join("adapter_model.bin")).filter(|it| it.exists() && !folder.join(WEIGHTS).exists());
    let tensors = read_tensors(older.unwrap_or_else(|| folder.join(WEIGHTS)))?;
    let new = config.and_then(|config| fit(model, &config, tensors));
    replace(model, &new.map_err(|error| error.context(format_args!("cannot load {}", folder.display())))?);
    Ok(())
}

/// The new parameters, by the ids of their slots.
fn fit(
    model: &dyn Field,
    config: &Config,
    mut tensors: IndexMap<String, Tensor>,
) -> Result<HashMap<u64, Param>> {
    config.check()?;
    let (all, mut new) = (parameters(model)?, HashMap::new());
    for it in &all {
        let (path, shape) = (&it.path, it.param.shape());
        // PEFT saves an adapted embedding's own weight too.
        let base_key = format!("{PREFIX}.{}.base_layer.{}", it.owner(), split_last(path).1);
        if let Some(base) = tensors.shift_remove(&base_key) {
            let own = it.param.slot().values()?;
            let is_same = base.shape() == shape
                && (own.compact().is_some_and(|it| it.quantization().is_some())
                    || base.like(&own)?.eq(&own)?.all(..)?.item()?);
            ensure!(
                is_same,
                Checkpoint,
                "it was trained over other values of `{path}`; load the model's weights first"
            );
        }
        let (down, up) = match it.keys().map(|key| tensors.shift_remove(&key).ok_or(key)) {
            [Ok(down), Ok(up)] if it.is_embedding() => (down.t()?, up.t()?),
            [Ok(down), Ok(up)] => (down, up),
            [Err(_), Err(_)] => continue,
            [Err(key), _] | [_, Err(key)] => bail!(Checkpoint, "it lacks `{key}`"),
        };
        it.require_untied(&all)?;
        ensure!(
            it.param.rule().is_none_or(|it| matches!(it, Rule::Lora { .. })),
            Checkpoint,
            "`{path}` has a norm; merge that first"
        );
        let fits = shape.ndims() > 1
            && [&down, &up].iter().all(|it| it.ndims() == shape.ndims() && it.dtype().is_float());
        ensure!(
            fits && up.shape()[..2] == [shape[0], down.dim(0)?]
                && up.numel() == shape[0] * down.dim(0)?
                && down.shape()[1..] == shape[1..]
                && up.numel() != 0,
            Checkpoint,
            "`{path}` is {shape}, which factors of {} and {} do not make",
            up.shape(),
            down.shape()
        );
        let rank = down.dim(0)?.size()? as f64;
        let alpha = config.alpha_of(it.owner()) * if config.use_rslora { rank.sqrt() } else { 1.0 };
        let factors = [down, up.flatten(1, -1)?].iter().map(Param::from_tensor).collect::<Result<_>>()?;
        new.insert(it.id(), it.param.derived(Rule::Lora { alpha }, factors, Vec::new())?);
    }
    if let Some(key) = tensors.keys().next() {
        let expected =
            Vec::from_iter(all.iter().filter(|it| it.param.shape().ndims() > 1).flat_map(Named::keys));
        bail!(
            Checkpoint,
            "its `{key}` is no factor of a weight of this model{}",
            did_you_mean(key, expected.iter().map(String::as_str))
        );
    }
    ensure!(!new.is_empty(), Checkpoint, "it holds no adapter");
    Ok(new)
}

impl Config {
    fn check(&self) -> Result<()> {
        ensure!(
            self.peft_type == "LORA",
            Checkpoint,
            "it is an adapter of the type {:?}, not LORA",
            self.peft_type
        );
        let is_set = |it: &Value| ![json!(null), json!(false), json!([]), json!({})].contains(it);
        if let Some(name) = UNSUPPORTED.iter().find(|name| self.others.get(**name).is_some_and(is_set)) {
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

    /// A key of the pattern is the end of a path, or after `^` all of it.
    fn alpha_of(&self, owner: &str) -> f64 {
        let matches = |key: &str| {
            key.strip_prefix('^')
                .map_or_else(|| format!(".{owner}").ends_with(&format!(".{key}")), |it| it == owner)
        };
        self.alpha_pattern.iter().find(|it| matches(it.0)).map_or(self.lora_alpha, |it| *it.1)
    }
}
