//! Matching a file's tensors to a model's weights, and setting all of them or none.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::archive::Archive;
use super::entry::Entry;
use super::options::{LoadOptions, Rule, renamed};
use super::report::{LoadReport, Misfits};
use super::{derived, frozen, lora, meanings, settings};
use crate::device::DType;
use crate::error::{Error, Result, bail, did_you_mean};
use crate::module::build::require_built;
use crate::module::field::Field;
use crate::module::path::{join, split_last, with_parents};
use crate::module::range::require_range;
use crate::module::walk::{Weight, keyed_weights, weights};
use crate::module::{OldPaths, Param, Slot, history};
use crate::shape::Shape;
use crate::tensor::Tensor;

/// New values that have all been read and converted, so that setting them cannot fail.
pub(super) struct Staged<'a> {
    /// Each with whether the weight then counts as altered.
    values: Vec<(&'a Slot, Tensor, bool)>,
    /// Those that get values without their parts.
    bare: Vec<&'a Param>,
    /// Those that get none, from a file with a tensor of their shape to spare.
    missed: Vec<&'a Slot>,
    /// The frozen ones that a state dict changes, as a teacher's are.
    following: Vec<&'a Slot>,
    /// The ids of those that were published transposed.
    transposed: HashSet<u64>,
    is_from_file: bool,
    report: LoadReport,
}

impl Staged<'_> {
    pub(super) fn commit(self) -> Result<LoadReport> {
        for (slot, tensor, is_altered) in self.values {
            slot.set(&tensor)?;
            slot.history().note_loaded(is_altered, self.is_from_file);
            let is_transposed = self.transposed.contains(&slot.id());
            if self.is_from_file || is_transposed {
                slot.history().is_published_transposed = is_transposed;
            }
        }
        self.following.iter().for_each(|it| it.history().sets_while_frozen += 1);
        self.missed.iter().for_each(|it| it.history().was_missed = true);
        self.bare.into_iter().for_each(Param::restart_norm);
        Ok(self.report)
    }
}

pub(super) fn load(model: &dyn Field, archive: &Archive, options: &LoadOptions) -> Result<LoadReport> {
    stage(model, archive, options)?.commit()
}

pub(super) fn stage<'a>(
    model: &'a dyn Field,
    archive: &Archive,
    options: &LoadOptions,
) -> Result<Staged<'a>> {
    if weights(model).iter().any(|it| !it.slot.is_built() && !options.ignores(&it.path)) {
        require_built(model)?;
    }
    let staged = || {
        let (mut weights, old) = (keyed_weights(model)?, OldPaths::of(model));
        frozen::pass_over(archive, &old, &mut weights)?;
        let (sources, misfits) = sources(archive, (&weights, model), options, &old)?;
        let Paired { pairs, bare, report } = pair((&weights, model), sources, misfits, options)?;
        let keys = pairs.iter().map(|it| (it.0.slot.id(), it.1.entry.key())).collect();
        lora::check_alphas(model, archive, &keys)?;
        let missed = missed(&weights, report.missing_keys(), archive, &keys);
        let own_base = lora::own_base(model, archive, &keys);
        let (altered, is_partial) =
            (lora::altered(archive)?, archive.metadata.contains_key(frozen::LEFT_OUT_KEY));
        let marked = lora::transposed(archive)?;
        let transposed = pairs.iter().filter(|it| it.1.transposed != marked.contains(it.1.entry.key()));
        let transposed = transposed.map(|it| it.0.slot.id()).collect();
        let (mut edits, mut following) = (Vec::new(), Vec::new());
        let values = pairs.into_iter().map(|(&Weight { slot, is_param, .. }, source)| {
            let (read, dtype, key) = (source.read()?, slot.dtype(), source.entry.key());
            let named = |error: Error| error.context(format_args!("`{key}`"));
            require_range(&read, dtype, is_param).map_err(named)?;
            let read = converted(read, dtype, options.keep_dtype || slot.quantization().is_some())?;
            let values = slot.fitted(&read).map_err(named)?;
            let is_of_base = own_base.get(&slot.id()).copied();
            let may_be_edit = archive.is_snapshot && slot.history().source == history::Source::Loaded;
            let is_known_altered =
                is_partial || altered.contains(key) || (archive.is_snapshot && slot.is_altered());
            let is_changed = (may_be_edit || (is_of_base == Some(true) && !is_known_altered))
                && frozen::checksum(&slot.values()?)? != frozen::checksum(&values)?;
            let is_altered =
                is_known_altered || is_of_base.is_some_and(|is_of_base| is_changed || !is_of_base);
            if archive.is_snapshot && slot.is_frozen() && slot.is_changed_by(&values, is_param)? {
                following.push(slot);
            }
            edits.push(may_be_edit && is_changed);
            Ok((slot, values, is_altered))
        });
        let mut values: Vec<_> = values.collect::<Result<_>>()?;
        // A state dict that differs from the loaded base in a few weights is an edit of that, and no new one.
        if 2 * edits.iter().filter(|it| **it).count() <= edits.len() {
            values.iter_mut().zip(edits).for_each(|(it, is_edit)| it.2 |= is_edit);
        }
        Ok(Staged { values, bare, missed, following, transposed, is_from_file: !archive.is_snapshot, report })
    };
    staged().map_err(|error| archive.locate(error))
}

/// The `missing` weights for which `archive` has a tensor of their shape that is not `used`.
fn missed<'a>(
    weights: &[Weight<'a>],
    missing: &[String],
    archive: &Archive,
    used: &HashMap<u64, &str>,
) -> Vec<&'a Slot> {
    if missing.is_empty() {
        return Vec::new();
    }
    let missing: HashSet<_> = missing.iter().collect();
    let used: HashSet<_> = used.values().copied().collect();
    let spare = Vec::from_iter(
        archive.entries.values().filter(|it| !used.contains(it.key())).map(|it| Shape::from(it.sizes())),
    );
    weights
        .iter()
        .filter(|it| missing.contains(&it.path) && spare.contains(&it.slot.shape()))
        .map(|it| it.slot)
        .collect()
}

/// A tensor of the file, after the rules.
#[derive(Clone, Copy)]
struct Source<'a> {
    entry: &'a Entry<'a>,
    transposed: bool,
}

impl Source<'_> {
    fn shape(&self) -> Shape {
        match *self.entry.sizes() {
            [rows, columns] if self.transposed => [columns, rows].into(),
            ref sizes => sizes.into(),
        }
    }

    fn read(&self) -> Result<Tensor> {
        let tensor = self.entry.read()?;
        // Flattening copies the view into row-major order, which the kernels want.
        if self.transposed && tensor.ndims() == 2 {
            tensor.t()?.flatten(0, 1)?.reshape(self.shape())
        } else {
            Ok(tensor)
        }
    }

    fn equals(&self, other: &Self, dtype: DType) -> Result<bool> {
        if self.transposed == other.transposed && self.entry.is_copy_of(other.entry)? {
            return Ok(true);
        }
        let bytes = |source: &Self| converted(source.read()?, dtype, false)?.to_le_bytes();
        Ok(bytes(self)? == bytes(other)?)
    }
}

/// Halves stay as they are in memory if it `keeps` them.
fn converted(tensor: Tensor, dtype: DType, keeps: bool) -> Result<Tensor> {
    match tensor.compact() {
        Some(_) => Ok(tensor),
        None if keeps => tensor.kept_as(dtype),
        None => tensor.to_dtype(dtype),
    }
}

/// A file's tensors by their keys after the rules.
struct Sources<'a> {
    kept: IndexMap<String, Source<'a>>,
    /// Under the keys that later rules would have given them.
    ignored: IndexMap<String, Source<'a>>,
    /// The paths of the weights that an `ignore` leaves as they are.
    left: HashSet<String>,
}

/// What a file has under a key, if not a tensor.
enum Other {
    PassedOver,
    /// The fingerprint of a cell that gives the weights their meaning.
    Meaning(u64),
    Setting(String),
}

/// The file's tensors, and the rules that matched nothing.
fn sources<'a>(
    archive: &'a Archive,
    (weights, model): (&[Weight<'_>], &dyn Field),
    options: &LoadOptions,
    old: &OldPaths,
) -> Result<(Sources<'a>, Misfits)> {
    options.validate()?;
    let is_ours = archive.metadata.keys().any(|key| key.starts_with("layers."));
    let mut misfits = Misfits { is_ours, ..Misfits::default() };
    let mut sources: Vec<_> = archive
        .entries
        .iter()
        .map(|(key, entry)| (key.clone(), Source { entry, transposed: false }))
        .collect();
    let mut others: Vec<_> = archive.passed_over.iter().map(|key| (key.clone(), Other::PassedOver)).collect();
    others.extend(meanings::saved(archive)?.into_iter().map(|(key, print)| (key, Other::Meaning(print))));
    others.extend(settings::saved(archive)?.into_iter().map(|(key, text)| (key, Other::Setting(text))));
    // A pattern that covers no key of the file is about the model alone, and holds whatever is renamed later.
    let (mut ignored, mut of_model) = (Vec::new(), Vec::new());
    for rule in &options.rules {
        let mut matched = false;
        let (method, pattern, what) = match rule {
            Rule::Ignore(pattern) => {
                let count = sources.len() + others.len();
                let meant: HashSet<_> =
                    weights.iter().filter(|it| it.is_meant_by(pattern)).map(|it| &it.path).collect();
                ignored.extend(sources.extract_if(.., |(key, _)| pattern.covers(key) || meant.contains(key)));
                others.retain(|(key, _)| !pattern.covers(key));
                let is_of_file = sources.len() + others.len() < count;
                of_model.extend((!is_of_file).then_some(pattern));
                matched = is_of_file || !meant.is_empty();
                ("ignore", pattern.as_str(), "key of the file or the model")
            }
            Rule::Rename { from, to, must_match } => {
                for (key, _) in &mut sources {
                    if let Some(new) = renamed(key, from, to) {
                        (*key, matched) = (new, true);
                    }
                }
                for key in others.iter_mut().map(|it| &mut it.0).chain(ignored.iter_mut().map(|it| &mut it.0))
                {
                    renamed(key, from, to).into_iter().for_each(|new| *key = new);
                }
                (if *must_match { "rename" } else { "strip_prefix" }, from.as_str(), "key")
            }
            Rule::Within(prefix) => {
                let enter = |key: &mut String| renamed(key, prefix, "").map(|new| *key = new).is_some();
                matched = sources.iter().any(|(key, _)| renamed(key, prefix, "").is_some());
                if matched {
                    sources.retain_mut(|(key, _)| enter(key));
                    others.retain_mut(|(key, _)| enter(key));
                    ignored.retain_mut(|(key, _)| enter(key));
                }
                ("within", prefix.as_str(), "key")
            }
            Rule::Transpose(pattern) => {
                for (key, source) in &mut sources {
                    if source.entry.sizes().len() == 2 && pattern.covers(key) {
                        (source.transposed, matched) = (true, true);
                    }
                }
                ("transpose", pattern.as_str(), "matrix")
            }
        };
        if !matched {
            let hint = did_you_mean(
                pattern,
                sources.iter().flat_map(|(key, _)| with_parents(key)).filter(|it| *it != pattern),
            );
            let is_allowed =
                options.allow_unmatched || matches!(rule, Rule::Rename { must_match: false, .. });
            let list = if is_allowed { &mut misfits.hints } else { &mut misfits.unmatched };
            list.push(format!("the pattern `{pattern}` of `{method}` matches no {what}{hint}"));
        }
    }
    let is_of_model = |path: &str| of_model.iter().any(|it| it.covers(path));
    let (own_meanings, own_settings) = (meanings::of(model), settings::of(model));
    let others = Vec::from_iter(others.into_iter().filter_map(|(key, saved)| Some((old.now(&key)?, saved))));
    let is_saved = |path: &str, own: u64| {
        others.iter().any(|it| matches!(it.1, Other::Meaning(saved) if it.0 == path || saved == own))
    };
    let is_whole = !options.partial && !options.rules.iter().any(|it| matches!(it, Rule::Ignore(_)));
    let unsaved = own_meanings.iter().find(|(path, own)| is_whole && !is_saved(path, **own)).map(|it| it.0);
    for (key, saved) in others {
        let difference = match (saved, own_settings.get(&key)) {
            (Other::Meaning(saved), _) if own_meanings.get(&key).is_some_and(|own| *own != saved) => {
                "has other columns or names than the weights were saved with".into()
            }
            // Having no tensors, it can be renamed or moved unnoticed.
            (Other::Meaning(saved), _) if own_meanings.values().all(|own| *own != saved) => {
                let Some(path) = unsaved else { continue };
                format!(
                    "is not in the model, whose `{path}` has other columns or names than the weights were saved with"
                )
            }
            (Other::Setting(saved), Some(own)) if *own != saved && !is_of_model(&key) => {
                format!("is {own} in the model, but the weights were saved with {saved:.40}")
            }
            _ => continue,
        };
        misfits.wrong.push(format!(
            "`{key}` {difference}; `load` rebuilds the model with the saved ones, and `ignore(\"{key}\")` keeps this model's"
        ));
    }
    let mut by_key = IndexMap::new();
    for (key, source) in sources.into_iter().filter_map(|(key, source)| Some((old.now(&key)?, source))) {
        if let Some(earlier) = by_key.insert(key.clone(), source) {
            bail!(
                Checkpoint,
                "`{}` and `{}` would both be renamed to `{key}`",
                earlier.entry.key(),
                source.entry.key()
            );
        }
    }
    let ignored = IndexMap::from_iter(ignored);
    let is_left = |path: &&String| {
        is_of_model(path)
            || (!by_key.contains_key(*path) && (options.ignores(path) || ignored.contains_key(*path)))
    };
    let left = weights.iter().map(|it| &it.path).filter(is_left).cloned().collect();
    Ok((Sources { kept: by_key, ignored, left }, misfits))
}

struct Paired<'w, 'm, 'f> {
    pairs: Vec<(&'w Weight<'m>, Source<'f>)>,
    bare: Vec<&'m Param>,
    report: LoadReport,
}

/// The source of each weight that has one, or an error with every misfit.
fn pair<'w, 'm, 'f>(
    (weights, model): (&'w [Weight<'m>], &'m dyn Field),
    Sources { kept: mut sources, ignored, left }: Sources<'f>,
    mut misfits: Misfits,
    options: &LoadOptions,
) -> Result<Paired<'w, 'm, 'f>> {
    let mut loaded = Vec::new();
    // Tied weights are one slot, and any one of its keys is enough.
    let (mut pairs, mut found) = (IndexMap::<u64, (&Weight<'_>, Source<'_>)>::new(), HashSet::new());
    let mut absent = Vec::new();
    for weight in weights {
        let (Weight { path, slot, .. }, source) = (weight, sources.get(&weight.path).copied());
        if left.contains(path) {
            continue;
        }
        let Some(source) = source else {
            absent.push(weight);
            continue;
        };
        found.insert(slot.id());
        if let Some(why) = misfit(weight, &source, options) {
            misfits.wrong.push(why);
            continue;
        }
        loaded.push(path.clone());
        if let Some((_, first)) = pairs.insert(slot.id(), (weight, source))
            && !source.equals(&first, slot.dtype())?
        {
            let (first, second) = (first.entry.key(), source.entry.key());
            misfits
                .wrong
                .push(format!("`{first}` and `{second}` are tied in the model, but differ in the file"));
        }
    }
    for Weight { path, slot, .. } in weights.iter().filter(|it| left.contains(&it.path)) {
        // Where the file has two values for one weight, ignoring a key chooses between them.
        if let Some((Weight { path: tied, .. }, source)) = pairs.get(&slot.id())
            && ignored.get(path).is_none_or(|it| it.equals(source, slot.dtype()).unwrap_or(false))
        {
            misfits.wrong.push(format!(
                "`{path}` is ignored, but is tied to `{tied}`, which would overwrite it; ignore both to keep the weight, \
                 or neither to load it"
            ));
        }
    }
    let paths: HashSet<_> = weights.iter().map(|it| &it.path).collect();
    absent.retain(|it| !found.contains(&it.slot.id()) && !is_counter(it));
    // Parts are looked for beside the tensor that a weight gets, by the file's own keys, or else beside the weight's path.
    let spare = sources.iter().filter(|it| !paths.contains(it.0));
    let spare: HashSet<_> = spare.flat_map(|(key, it)| [key.as_str(), it.entry.key()]).collect();
    let mut explained = HashSet::new();
    if !spare.is_empty() {
        let got = pairs.values().map(|(weight, source)| (*weight, Some(source.entry.key())));
        for (weight, gets) in got.chain(absent.iter().map(|&it| (it, None))).filter(|it| it.0.is_param) {
            let (is_spare, is_held) =
                (|key: &str| spare.contains(key), |key: &str| sources.contains_key(key));
            if let Some((why, keys)) = derived::misreading(&weight.path, gets, &is_spare, &is_held) {
                misfits.wrong.push(why);
                explained.extend(keys.into_iter().chain([weight.path.clone()]));
            }
        }
    }
    let dropped: HashSet<_> = ignored.values().map(|it| it.entry.key()).collect();
    let is_unused = |key: &String| spare.contains(key.as_str()) || dropped.contains(key.as_str());
    for key in pairs.values().filter(|it| it.1.entry.is_fp8()).map(|it| it.1.entry.key()) {
        let (owner, name) = split_last(key);
        let scales =
            [format!("{name}_scale"), format!("{name}_scale_inv"), format!("scale_{name}"), "scale".into()];
        if let Some(scale) = scales.iter().map(|it| join(owner, it)).find(is_unused) {
            misfits.wrong.push(format!(
                "`{key}` is in 8-bit floats, which mean nothing without `{scale}`; load the model's unquantised file, \
                 or scale what `read_tensors` gives and call `load_state_dict`"
            ));
            explained.insert(scale);
        }
    }
    sources.retain(|key, it| {
        !paths.contains(key) && !explained.contains(key) && !explained.contains(it.entry.key())
    });
    misfits.unexpected = sources.into_iter().map(|(key, source)| (key, source.shape())).collect();
    let bare = derived::bare(model, weights, &found);
    let is_zero = |(param, unset): &&(&Param, Vec<u64>)| param.has_new_lora() && unset.len() == 2;
    let needless: HashSet<_> = bare.iter().filter(is_zero).flat_map(|it| &it.1).collect();
    // Where the file has other factors, it is of another adapter, and no plain base.
    let is_plain = !lora::has_factors(model, &|id| found.contains(&id));
    absent.retain(|it| !(explained.contains(&it.path) || (is_plain && needless.contains(&it.slot.id()))));
    misfits.missing = absent.into_iter().map(|it| (it.path.clone(), it.slot.shape())).collect();

    let report = misfits.into_report(loaded, !weights.is_empty(), options.partial)?;
    Ok(Paired {
        pairs: pairs.into_values().collect(),
        bare: bare.into_iter().map(|it| it.0).collect(),
        report,
    })
}

/// Files from before PyTorch 0.4.1 lack this counter, and PyTorch loads them.
fn is_counter(weight: &Weight<'_>) -> bool {
    !weight.is_param && weight.path.rsplit('.').next() == Some("num_batches_tracked")
}

fn misfit(
    weight @ Weight { path, slot, is_param, .. }: &Weight<'_>,
    source: &Source<'_>,
    options: &LoadOptions,
) -> Option<String> {
    let dtype = match source.entry.dtype() {
        Ok(dtype) => dtype,
        Err(error) => return Some(error.message()),
    };
    let (wanted, shape) = (slot.shape(), source.shape());
    if wanted != shape {
        let is_transposed = wanted.ndims() == 2 && wanted.iter().rev().eq(shape.iter());
        // The lengths of a weight norm's rows are not those of its columns.
        let is_transposed = is_transposed && !path.ends_with("_g");
        let hint = match (is_transposed, source.transposed) {
            (true, false) => {
                "; `transpose` would mend that, and must cover the square weights of such layers too"
            }
            (true, true) => "; it fits without `transpose`",
            _ => "",
        };
        return Some(format!("`{path}` is {wanted} in the model, but {shape} in the file{hint}"));
    }
    let wanted = slot.dtype();
    let is_narrower = dtype.for_sums() == wanted && dtype != wanted;
    let hint = match options.convert_dtype {
        // An average of state dicts makes a float of the counter.
        _ if wanted == dtype || is_counter(weight) => return None,
        _ if *is_param && !dtype.is_float() => "weights that another library quantised cannot be loaded",
        _ if (is_narrower && options.keep_dtype) || slot.quantization().is_some() => return None,
        true => return None,
        false if is_narrower => {
            "`convert_dtype(true)` would convert it, and `keep_dtype(true)` keep it in half the memory"
        }
        false => "`convert_dtype(true)` would convert it",
    };
    Some(format!("`{path}` is {wanted} in the model, but {dtype} in the file; {hint}"))
}
