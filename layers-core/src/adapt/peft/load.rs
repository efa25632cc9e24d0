//! Reading an adapter's folder into a model.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use indexmap::IndexMap;

use super::config::Config;
use super::orientation::{Orientations, turn};
use super::{CONFIG, PREFIX, TRANSPOSED, TURNED, WEIGHTS, WRAPPED, attentions};
use crate::adapt::base::{self, SAMPLES};
use crate::adapt::{Lora, Named, parameters, put_back, replace, require_unshared};
use crate::checkpoint::read_tensors;
use crate::device::{DType, Device};
use crate::error::{Error, Result, bail, did_you_mean, ensure, err};
use crate::file::open_file;
use crate::module::build::require_built;
use crate::module::field::Field;
use crate::module::history::Source;
use crate::module::path::{join, split_last, with_parents};
use crate::module::rule::Rule;
use crate::module::walk::{Weight, weights};
use crate::module::{OldPaths, Param, Slot};
use crate::tensor::Tensor;

/// With `bias = "all"`, a file has the bias of a cell that was trained whole under both of these too.
const COPY: &str = ".modules_to_save.";
const ORIGINAL: &str = ".original_module.";

pub(in crate::adapt) fn load(model: &mut dyn Field, folder: &Path) -> Result<()> {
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
