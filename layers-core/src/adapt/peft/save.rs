//! Writing an adapter's folder.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::orientation::{Orientations, turn};
use super::{CONFIG, PREFIX, TRANSPOSED, TURNED, WEIGHTS, WRAPPED, attentions};
use crate::adapt::base::{self, SAMPLES};
use crate::adapt::{Named, parameters};
use crate::checkpoint::tensors_to_bytes;
use crate::error::{Error, Result, bail, ensure};
use crate::file::NewFile;
use crate::module::adapters::beside_factors;
use crate::module::build::require_built;
use crate::module::field::Field;
use crate::module::history::Source;
use crate::module::path::{join, with_parents};
use crate::module::rule::Rule;
use crate::tensor::Tensor;

/// What PEFT calls `path`, once it has wrapped some cells.
fn key(path: &str, wrapped: &HashSet<String>) -> String {
    let step = |(key, path): (String, String), part| {
        let key = if wrapped.contains(&path) && !path.is_empty() { join(&key, WRAPPED) } else { key };
        (join(&key, part), join(&path, part))
    };
    path.split('.').fold((PREFIX.into(), String::new()), step).0
}

/// `path` as a regular expression.
fn escaped(path: &str) -> String {
    path.chars().flat_map(|it| it.is_ascii_punctuation().then_some('\\').into_iter().chain([it])).collect()
}

/// The linear layers that are `saved` whole, and that the base may tie to an embedding. PEFT must set a copy of those.
fn untied_heads<'a>(all: &'a [Named], cells: &IndexSet<&str>, saved: &HashSet<String>) -> Vec<&'a str> {
    let is_whole = |it: &&Named| {
        all.iter().filter(|other| other.owner() == it.owner()).all(|it| saved.contains(&it.path))
    };
    let is_alone = |it: &&Named| !cells.iter().any(|cell| *cell != it.owner() && cell.ends_with(it.owner()));
    let may_be_tied =
        |it: &&Named| all.iter().any(|other| other.is_embedding() && other.param.shape() == it.param.shape());
    let plain = all
        .iter()
        .filter(|it| it.cell == "Linear" && !it.has_lora() && it.param.handles() == it.param.own_handles());
    plain.filter(may_be_tied).filter(is_whole).filter(is_alone).map(Named::owner).collect()
}

pub(in crate::adapt) fn save(model: &dyn Field, folder: &Path) -> Result<()> {
    require_built(model)?;
    let all = parameters(model);
    let attentions = attentions(&all);
    let (mut factors, mut ranks, mut alphas) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for it in &all {
        let Some((Rule::Lora { alpha }, [down, up])) = it.param.rule().zip(it.param.factors()) else {
            continue;
        };
        let ([down, up], target) = (
            [down.slot().values()?, up.slot().values()?],
            attentions.get(it.owner()).map_or(it.owner(), |it| it),
        );
        ranks.insert(target, down.dim(0)?.size()?);
        ensure!(
            alphas.insert(target, alpha).is_none_or(|other| other == alpha),
            Checkpoint,
            "a file has one alpha for each cell, but `{target}` has two; keep the whole model with `save`"
        );
        // A filter's second factor is a convolution too.
        let filter = up.shape().spliced(2..2, vec![1.into(); down.ndims() - 2]);
        factors
            .push((it, if it.is_embedding() { [down.t()?, up.t()?] } else { [down, up.reshape(filter)?] }));
    }
    let Some((&rank, &alpha)) = ranks.values().zip(alphas.values()).next() else {
        bail!(Checkpoint, "the model has no LoRA to save; call `add_lora` first")
    };
    let targets = Vec::from_iter(ranks.keys().copied());
    let inner = attentions.iter().filter(|it| ranks.contains_key(it.1)).map(|it| it.0.clone());
    let (wrapped, mut tensors) =
        (targets.iter().map(|&it| it.to_owned()).chain(inner).collect(), IndexMap::new());
    let (orientations, mut is_any_turned) = (Orientations::of(&all), false);
    let (mut samples, mut saved) = (base::meanings(model)?, HashSet::new());
    for (it, factors) in factors {
        let keys = it.names().map(|name| join(&key(it.owner(), &wrapped), &name));
        tensors.extend(keys.clone().into_iter().zip(factors));
        if orientations.has_inputs_first(it) == Some(true) {
            turn(&mut tensors, &keys)?;
            samples.insert(join(&it.path, TURNED), Tensor::scalar(true));
            is_any_turned = true;
        }
    }
    for (it, is_lacking) in beside_factors(model) {
        if is_lacking || !it.slot.is_frozen() {
            saved.insert(it.path.clone());
            let mut values = it.slot.values()?;
            if it.slot.history().is_published_transposed {
                values = values.t()?;
                samples.insert(join(&it.path, TRANSPOSED), Tensor::scalar(true));
            }
            tensors.insert(key(&it.path, &wrapped), values);
        } else if it.is_param || (it.slot.dtype().is_float() && it.slot.history().source == Source::Loaded) {
            samples.insert(it.path, base::sample(&it.slot.values()?)?);
        }
    }
    ranks.retain(|_, it| *it != rank);
    alphas.retain(|_, it| *it != alpha);
    let anchored = |owner: &str| format!("^{owner}");
    let mut config = json!({
        "peft_type": "LORA", "peft_version": "0.22.0", "r": rank, "lora_alpha": alpha, "target_modules": targets,
        "fan_in_fan_out": is_any_turned,
        "rank_pattern": Value::from_iter(ranks.iter().map(|(owner, &it)| (anchored(owner), it))),
        "alpha_pattern": Value::from_iter(alphas.iter().map(|(owner, &it)| (anchored(owner), it))),
    });
    // PEFT takes each name for the end of a path.
    let is_namesake = |owner: &&str| {
        !targets.contains(owner) && targets.iter().any(|it| owner.ends_with(&format!(".{it}")))
    };
    let cells: IndexSet<_> = all.iter().flat_map(|it| with_parents(it.owner())).collect();
    let namesakes = Vec::from_iter(cells.iter().copied().filter(is_namesake).map(escaped));
    if !namesakes.is_empty() {
        config["exclude_modules"] = namesakes.join("|").into();
    }
    let heads = untied_heads(&all, &cells, &saved);
    if !heads.is_empty() {
        config["modules_to_save"] = heads.into();
    }
    publish(folder, &format!("{config:#}\n"), [(WEIGHTS, &tensors), (SAMPLES, &samples)])
}

/// No rename replaces three files at once. So the folder has no configuration while its tensors may be those of another.
fn publish(folder: &Path, config: &str, tensors: [(&str, &IndexMap<String, Tensor>); 2]) -> Result<()> {
    let io = |error| Error::io("write to the folder", folder, error);
    std::fs::create_dir_all(folder).map_err(io)?;
    let staged = |name: &str, bytes: &[u8]| {
        let mut file = NewFile::create(&folder.join(name))?;
        file.write(|out| out.write_all(bytes)).and_then(|()| file.sync()).map(|()| file)
    };
    let files = tensors.iter().map(|(name, it)| staged(name, &tensors_to_bytes(it)?));
    let files: Vec<_> = files.chain([staged(CONFIG, config.as_bytes())]).collect::<Result<_>>()?;
    if std::fs::read(folder.join(CONFIG)).is_ok_and(|old| old != config.as_bytes()) {
        folder.join(CONFIG).canonicalize().and_then(std::fs::remove_file).map_err(io)?;
    }
    files.into_iter().try_for_each(NewFile::commit)
}
