//! LoRA adapters in the files of PEFT.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Read, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::base::{self, SAMPLES};
use super::orientation::{Orientations, turn};
use super::peft_config::Config;
use super::{Lora, Named, parameters, put_back, replace, require_unshared};
use crate::checkpoint::{read_tensors, tensors_to_bytes};
use crate::device::{DType, Device};
use crate::error::{Error, Result, bail, did_you_mean, ensure, err};
use crate::file::{NewFile, open_file};
use crate::module::adapters::beside_factors;
use crate::module::build::require_built;
use crate::module::field::Field;
use crate::module::history::Source;
use crate::module::path::{join, split_last, with_parents};
use crate::module::rule::Rule;
use crate::module::walk::{Weight, weights};
use crate::module::{OldPaths, Param, Slot};
use crate::tensor::Tensor;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PREFIX: &str = "base_model.model";
/// PEFT puts a cell that it adapts under this name.
const WRAPPED: &str = "base_layer";
/// With `bias = "all"`, a file has the bias of a cell that was trained whole under both of these too.
const COPY: &str = ".modules_to_save.";
const ORIGINAL: &str = ".original_module.";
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

pub(super) fn save(model: &dyn Field, folder: &Path) -> Result<()> {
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

pub(super) fn load(model: &mut dyn Field, folder: &Path) -> Result<()> {
    ensure!(!folder.is_file(), Checkpoint, "{} is a file; give the adapter's folder", folder.display());
    let read_config = || {
        let (path, mut bytes) = (folder.join(CONFIG), Vec::new());
        DecodeReaderBytes::new(open_file(&path)?)
            .read_to_end(&mut bytes)
            .map_err(|it| Error::io("read", &path, it))?;
        Ok::<_, Error>(bytes)
    };
    let text = read_config()?;
    let config =
        serde_json::from_slice(&text).map_err(|why| err!(Checkpoint, "its {CONFIG} is no adapter's: {why}"));
    let older =
        Some(folder.join("adapter_model.bin")).filter(|it| it.exists() && !folder.join(WEIGHTS).exists());
    let path = |key: &str| {
        Vec::from_iter(
            key.strip_prefix(PREFIX).unwrap_or(key).split('.').filter(|it| !["", WRAPPED].contains(it)),
        )
        .join(".")
    };
    let tensors = read_tensors(older.unwrap_or_else(|| folder.join(WEIGHTS)))?;
    let has_twin = |key: &str, [own, other]: [&str; 2]| {
        key.contains(own) && tensors.contains_key(&key.replace(own, other))
    };
    let wanted = tensors
        .iter()
        .filter(|(key, _)| !has_twin(key, [COPY, ORIGINAL]) && !has_twin(key, [ORIGINAL, COPY]));
    let tensors: IndexMap<_, _> = wanted.map(|(key, it)| (path(key), it.clone())).collect();
    let samples = Some(folder.join(SAMPLES)).filter(|it| it.exists()).map(read_tensors).transpose()?;
    ensure!(
        read_config()? == text,
        Checkpoint,
        "{} was replaced while it was read; try again",
        folder.display()
    );
    let old = OldPaths::of(model);
    let former = tensors
        .keys()
        .flat_map(|it| with_parents(it))
        .filter_map(|it| Some((old.now(it)?, it.to_owned())))
        .collect();
    let renamed = |all: IndexMap<String, Tensor>| {
        IndexMap::from_iter(all.into_iter().filter_map(|(key, it)| Some((old.now(&key)?, it))))
    };
    let (mut tensors, mut samples) = (renamed(tensors), samples.map(renamed));
    let staged = config.and_then(|mut config: Config| {
        config.former = former;
        config.check()?;
        require_built(model)?;
        for Weight { path, slot, .. } in weights(model) {
            let is_marked = samples.as_mut().map(|it| it.shift_remove(&join(&path, TRANSPOSED)).is_some());
            if let Some(values) = tensors.get_mut(&path)
                && is_marked.map_or_else(|| seems_transposed(values, slot), Ok)?
            {
                *values = values.t()?;
            }
        }
        let mut changed = parameters(model);
        let orientations = Orientations::of(&changed);
        for it in &changed {
            let keys = it.paths();
            let is_turned = match (&samples, tensors.get(&keys[0])) {
                (Some(samples), _) => samples.contains_key(&join(&it.path, TURNED)),
                (None, Some(down)) => orientations.is_turned_in_peft(it, down, config.fan_in_fan_out)?,
                (None, None) => false,
            };
            if is_turned {
                turn(&mut tensors, &keys)?;
            }
        }
        changed.retain(|it| it.has_lora() || it.paths().iter().any(|key| tensors.contains_key(key)));
        require_unshared(model, &changed)?;
        let (new, others) =
            (adapted(model, &config, &mut tensors)?, others(model, &config, samples.as_ref(), &tensors)?);
        let is_drawn = |it: &Named| it.param.slot().history().source == Source::New;
        ensure!(
            samples.is_some() || !parameters(model).iter().all(is_drawn),
            Checkpoint,
            "the model's weights are still as they were drawn; first load those that the adapter was tuned on"
        );
        base::check(model, &samples.unwrap_or_default(), &new, &others)?;
        Ok((new, others))
    });
    let (new, others) =
        staged.map_err(|error| error.context(format_args!("cannot load {}", folder.display())))?;
    put_back(model)?;
    replace(model, &|path, _| new.get(path));
    for Weight { path, slot, .. } in weights(model) {
        if let Some(values) = others.get(&path) {
            let own = slot.values()?;
            slot.set(values)?;
            let mut history = slot.history();
            let source = std::mem::replace(&mut history.source, Source::Altered);
            history.replaced.get_or_insert((own, source));
        }
    }
    Ok(())
}

/// Whether a whole weight from PEFT is the other way round. Its `fan_in_fan_out` tells only of its last target, but a
/// tuned weight is still like its base's.
fn seems_transposed(values: &Tensor, slot: &Slot) -> Result<bool> {
    if !slot.history().is_published_transposed || !values.shape().iter().rev().eq(slot.shape().iter()) {
        return Ok(false);
    } else if values.shape() != slot.shape() {
        return Ok(true);
    }
    let base = slot.values()?.to_device(Device::Cpu)?.to_dtype(DType::F32)?;
    let likeness = |it: &Tensor| (it.to_dtype(DType::F32)? * &base)?.sum(..)?.item::<f32>();
    // A symmetric base tells nothing.
    let (turned, plain) = (likeness(&values.t()?)?, likeness(values)?);
    Ok(turned >= plain - 1e-5 * plain.abs())
}

/// The values for weights that are no factors, by their paths. The `samples` are of those that the adapter left to its base.
fn others(
    model: &dyn Field,
    config: &Config,
    samples: Option<&IndexMap<String, Tensor>>,
    tensors: &IndexMap<String, Tensor>,
) -> Result<HashMap<String, Tensor>> {
    for Named { path, param, .. } in parameters(model) {
        // A spectral norm's vectors follow its weight, but a weight norm's lengths do not.
        let Some(rule @ Rule::WeightNorm) = param.rule().filter(|_| tensors.contains_key(&path)) else {
            continue;
        };
        ensure!(
            rule.paths(&path)
                .all(|it| tensors.contains_key(&it) || samples.is_some_and(|all| all.contains_key(&it))),
            Checkpoint,
            "it has a plain `{path}`, but the model's has a norm; load the adapter before you add that"
        );
    }
    let all = weights(model);
    let slots: HashMap<&str, &Slot> = all.iter().map(|it| (&*it.path, it.slot)).collect();
    let fitted = |(path, tensor): (&String, &Tensor)| {
        let Some(slot) = slots.get(&**path) else {
            let factors = parameters(model)
                .into_iter()
                .filter(|it| it.param.shape().ndims() > 1)
                .flat_map(|it| it.paths());
            let expected = Vec::from_iter(factors.chain(all.iter().map(|it| it.path.clone())));
            let hint = did_you_mean(path, expected.iter().map(String::as_str));
            ensure!(
                !["weight_g", "weight_u", "weight_v"].contains(&split_last(path).1),
                Checkpoint,
                "its `{path}` belongs to a weight or spectral norm; add that to the model first"
            );
            bail!(Checkpoint, "its `{path}` is no factor or weight of this model{hint}");
        };
        let (wanted, shape) = (slot.shape(), tensor.shape());
        ensure!(wanted == shape, Checkpoint, "`{path}` is {wanted} in the model, but {shape} in the file");
        for other in all.iter().filter(|it| it.slot.id() == slot.id() && it.path != *path) {
            let is_left = samples.is_some_and(|it| it.contains_key(&other.path));
            let is_apart = match tensors.get(&other.path) {
                Some(theirs) => theirs.to_le_bytes()? != tensor.to_le_bytes()?,
                None => is_left && slot.values()?.to_le_bytes()? != slot.fitted(tensor)?.to_le_bytes()?,
            };
            ensure!(
                !is_apart && !config.copies(path),
                Checkpoint,
                "it has its own `{path}`, which the model ties to `{}`; build it untied",
                other.path
            );
        }
        slot.require_idle()?;
        Ok((path.clone(), slot.fitted(tensor)?))
    };
    tensors.iter().map(fitted).collect()
}

/// Takes the factors out of `tensors`, and gives the new parameters by their paths. As in PEFT, each use of a tied weight has its own.
fn adapted(
    model: &dyn Field,
    config: &Config,
    tensors: &mut IndexMap<String, Tensor>,
) -> Result<HashMap<String, Param>> {
    let (all, mut new) = (parameters(model), HashMap::new());
    let attentions = attentions(&all);
    for it in &all {
        let (path, shape) = (&it.path, it.param.shape());
        let (down, up) = match it.paths().map(|key| tensors.shift_remove(&key).ok_or(key)) {
            [Ok(down), Ok(up)] if it.is_embedding() => (down.t()?, up.t()?),
            [Ok(down), Ok(up)] => (down, up),
            [Err(_), Err(_)] => {
                new.extend(it.has_lora().then(|| (path.clone(), it.param.underived())));
                continue;
            }
            [Err(key), _] | [_, Err(key)] => bail!(Checkpoint, "it lacks `{key}`"),
        };
        ensure!(
            it.param.rule().is_none_or(Rule::is_lora),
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
        let (rank, target) = (down.dim(0)?.size()?, attentions.get(it.owner()).map_or(it.owner(), |it| it));
        let alpha = config.alpha_of(target) * if config.use_rslora { (rank as f64).sqrt() } else { 1.0 };
        let times = if target != it.owner() && config.doubles_out_proj() { 2.0 } else { 1.0 };
        let param = Lora::new(rank).alpha(alpha).added_to(it.param)?;
        for (factor, values) in
            param.factors().into_iter().flatten().zip([down, (up.flatten(1, -1)? * times)?])
        {
            factor.slot().set(&values)?;
            factor.slot().set_altered(true);
        }
        new.insert(path.clone(), param);
    }
    ensure!(
        !tensors.is_empty() || new.values().any(|it| it.rule().is_some()),
        Checkpoint,
        "it holds no adapter"
    );
    Ok(new)
}
