//! Shrinking and adapting a model at its weights, so that its cells and its `forward` stay as they are.

mod base;
mod lora;
mod norms;
mod peft;
mod quantize;

use std::any::Any;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::Path;

pub use lora::Lora;
pub use quantize::QuantizeReport;

use crate::device::{DType, Quantization};
use crate::error::{Result, ensure, err};
use crate::module::adapters::{adapted, beside_factors};
use crate::module::build::require_built;
use crate::module::field::{Field, View};
use crate::module::history::{Freezer, Source};
use crate::module::path::with_parents;
use crate::module::rule::Rule;
use crate::module::walk::{Weight, walk, walk_mut, weights};
use crate::module::{Module, Param, Pattern, modes};

/// Quantisation, LoRA, and weight and spectral norm, for every cell.
///
/// A `pattern` is as in [`freeze_matching`](Module::freeze_matching), and must cover some parameter. A tied weight changes
/// under all its names, so LoRA and the norms refuse one that a `share` or a `slice` outside the model holds too. A call that
/// fails leaves the model as it was.
///
/// ```
/// # use layers_core::prelude::*;
/// let mut model = sequential![up: Linear::new(64, 32), act: Gelu, down: Linear::new(32, 4)];
/// model.freeze();
/// model.quantize("**", Quantization::Q8_0)?;
/// model.add_lora("up", Lora::new(4))?;
/// let (_, gradients) = model.value_and_grad(|model| model.call(&Tensor::ones([1, 64])?)?.sum(..))?;
/// assert!(gradients.iter().map(|it| it.0).eq(["up.lora_A.weight", "up.lora_B.weight"]));
/// # Ok::<(), Error>(())
/// ```
#[located]
pub trait Adapt: Module {
    /// Stores the parameters that `pattern` covers as `kind`, and freezes them. Those that it cannot hold stay as they are,
    /// and are in the report. Values that are loaded or set later are quantised as they come, so do this first to
    /// save memory. The model must be on the CPU.
    ///
    /// - A linear layer rounds its input to 8 bits, a block at a time, and multiplies integers. An embedding expands only
    ///   the rows that it looks up. Any other use, such as a convolution or the backward pass, expands that one weight
    ///   for the moment.
    /// - Vectors, and weights whose rows are no multiple of 32, are left alone. The report lists them, with the reason.
    /// - `save`, `save_weights`, `load` and `state_dict` keep the blocks, though its tensors read as floats. ONNX, a move to a GPU, a plan of a
    ///   weight with LoRA, and loading into a model that is not quantised give the values that they stand for. Products
    ///   with those do not round their input, so their results differ a little.
    /// - A quantised weight cannot be trained. Add LoRA to it.
    #[doc(alias("quantize_dynamic", "quantise"))]
    fn quantize(&mut self, pattern: &str, kind: Quantization) -> Result<QuantizeReport> {
        quantize::apply(self.as_field(), pattern, kind)
    }

    /// Adds a trainable term of low rank to each matrix or filter that `pattern` covers, and freezes that weight while
    /// it has the term, which starts as zero. For a weight `fc.weight`, its factors are `fc.lora_A.weight` and `fc.lora_B.weight`.
    ///
    /// Dropout beside such a weight is then no longer frozen, so `fit` turns it on. To keep it off, `eval` and `freeze` that layer
    /// afterwards. Training is refused while a new layer of a loaded model is frozen only by a call that covered the base too.
    #[doc(alias = "get_peft_model")]
    fn add_lora(&mut self, pattern: &str, lora: Lora) -> Result<()> {
        derive(self.as_field_mut(), pattern, &|it| lora.added_to(it.param))
    }

    /// Adds each low-rank term into its weight, which is then no longer quantised, and removes the factors. It is an error if
    /// weights of `f16` or `bf16` would round most of the terms away.
    #[doc(alias = "merge_and_unload")]
    fn merge_lora(&mut self) -> Result<()> {
        merge_lora(self.as_field_mut())
    }

    /// Drops each low-rank term, and puts back any weights that [`load_lora`](Self::load_lora) replaced in this model. A checkpoint
    /// does not hold those.
    #[doc(alias("unload", "disable_adapter"))]
    fn remove_lora(&mut self) -> Result<()> {
        undo(self.as_field_mut(), "LoRA", Rule::is_lora, |it| Ok(it.underived()))?;
        put_back(self.as_field())
    }

    /// Writes the factors to a folder, as PEFT does, with any other weight that the base lacks: one that is trainable,
    /// was trained, set or merged, or was drawn for a loaded model, such as a head. The base is all that was loaded, with any copy of that, or a
    /// model that was trained in whole before it got LoRA. A few values of each of its parameters and loaded buffers, and a fingerprint of any `Columns` or `Vocabulary`, go in `base_samples.safetensors`.
    ///
    /// PEFT has no adapters for recurrent layers, transposed convolutions or your own parameters, and other ones for grouped convolutions, so only Layers reads
    /// those. Open the folder with `PeftModel.from_pretrained`, since it does not name the base model. The keys are this model's
    /// paths, so PEFT's model needs the same ones. A whole weight that was loaded with `transpose` is transposed back. A cell of yours with a
    /// `weight` of `[in, out]` is written as PEFT has a `Conv1D`, if it has that name or the length of a `bias` shows it.
    fn save_lora(&self, folder: impl AsRef<Path>) -> Result<()> {
        peft::save(self.as_field(), folder.as_ref())
    }

    /// Adds the adapter that [`save_lora`](Self::save_lora) or PEFT wrote, in place of any that the model has, and sets any other
    /// weights that it holds.
    ///
    /// A model is refused if it has merged the adapter, or has no weights loaded. So is one that differs from the folder's
    /// `base_samples.safetensors` by more than the precision of either explains: delete that file to use another base. PEFT
    /// writes none, so nothing shows that a file from elsewhere has its adapter merged already. Four bits may hide that too.
    ///
    /// The factors are trainable. Other weights, such as a head, stay frozen or trainable as they were.
    ///
    /// An adapter with a variant such as DoRA, or an initialisation that changed the base such as PiSSA, is refused. As
    /// in PEFT, each use of a tied weight gets its own factors, and merging those unties it.
    fn load_lora(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        peft::load(self.as_field_mut(), folder.as_ref())
    }

    /// Has each matrix or filter that `pattern` covers give only directions, and a new `weight_g` the length of each row.
    ///
    /// Under PyTorch's `parametrizations.weight`, `weight_g` is `original0` and `weight` is `original1`. A weight has one
    /// of the norms or LoRA at a time.
    fn weight_norm(&mut self, pattern: &str) -> Result<()> {
        derive(self.as_field_mut(), pattern, &|it| norms::by_rows(it.param))
    }

    /// Divides each matrix or filter that `pattern` covers by its largest singular value. Each call in training mode
    /// improves the estimate of that, which the new buffers `weight_u` and `weight_v` hold. A frozen layer keeps them.
    ///
    /// Under PyTorch's `parametrizations.weight`, the three are `original`, `0._u` and `0._v`.
    fn spectral_norm(&mut self, pattern: &str) -> Result<()> {
        derive(self.as_field_mut(), pattern, &norms::spectral)
    }

    /// Makes each weight that has a weight or spectral norm a plain one of its present values.
    #[doc(alias("remove_parametrizations", "remove_weight_norm"))]
    fn merge_norms(&mut self) -> Result<()> {
        undo(self.as_field_mut(), "weight or spectral norm", |rule| !rule.is_lora(), Param::merged)
    }
}

impl<M: Module + ?Sized> Adapt for M {}

/// One of a model's own parameters, which no other is computed from, under one of its names.
struct Named<'a> {
    path: String,
    param: &'a Param,
    /// The type of the nearest cell around it.
    cell: &'static str,
    is_built_in: bool,
}

impl Named<'_> {
    fn has_lora(&self) -> bool {
        self.param.rule().is_some_and(Rule::is_lora)
    }
}

fn parameters(model: &dyn Field) -> Vec<Named<'_>> {
    let (mut found, mut cells, mut parts) = (Vec::new(), HashMap::new(), 0);
    walk(model, &mut |path, _, view| match view {
        // A walk comes to a parameter's parts right after it.
        _ if parts > 0 => parts -= 1,
        View::Cell(cell) => _ = cells.insert(path.to_owned(), cell.info),
        View::Param(param) => {
            let cell = with_parents(path).filter_map(|it| cells.get(it)).last();
            let (cell, is_built_in) = cell.map_or(("", false), |it| (it.name, it.origin().is_none()));
            found.push(Named { path: path.to_owned(), param, cell, is_built_in });
            parts = param.parts(path).len();
        }
        _ => {}
    });
    found
}

/// Those that `pattern` covers, each under the first such name.
fn covered<'a>(model: &'a dyn Field, pattern: &str) -> Result<Vec<Named<'a>>> {
    let (pattern, mut all) = (Pattern::new(pattern), parameters(model));
    if !all.iter().any(|it| pattern.covers(&it.path)) {
        return Err(pattern.unmatched("parameter", all.iter().flat_map(|it| with_parents(&it.path))));
    }
    let mut seen = HashSet::new();
    all.retain(|it| pattern.covers(&it.path) && seen.insert(it.param.identity()));
    if all.iter().any(|it| !it.param.slot().is_built()) {
        require_built(model)?;
    }
    Ok(all)
}

/// Replaces each matrix or filter that `pattern` covers by what `make` gives.
fn derive(model: &mut dyn Field, pattern: &str, make: &dyn Fn(&Named) -> Result<Param>) -> Result<()> {
    let (mut new, mut chosen) = (HashMap::new(), covered(model, pattern)?);
    chosen.retain(|it| it.param.shape().ndims() > 1);
    require_unshared(model, &chosen)?;
    for it in &chosen {
        let path = &it.path;
        ensure!(
            it.param.rule().is_none(),
            Value,
            "`{path}` has LoRA or a norm already; merge that first, or leave it out of the pattern"
        );
        new.insert(it.param.identity(), make(it).map_err(|error| error.context(format_args!("`{path}`")))?);
    }
    ensure!(!new.is_empty(), Value, "`{pattern}` covers only vectors, and no matrix or filter");
    replace(model, &|_, old| new.get(&old.identity()));
    Ok(())
}

/// Replaces each weight whose rule `is_chosen` by what `make` gives.
fn undo(
    model: &mut dyn Field,
    what: &str,
    is_chosen: fn(Rule) -> bool,
    make: fn(&Param) -> Result<Param>,
) -> Result<()> {
    let (mut new, mut chosen) = (HashMap::new(), parameters(model));
    chosen.retain(|it| it.param.rule().is_some_and(is_chosen));
    require_unshared(model, &chosen)?;
    for it in &chosen {
        if let Entry::Vacant(place) = new.entry(it.param.identity()) {
            place.insert(make(it.param)?);
        }
    }
    ensure!(!new.is_empty(), Value, "the model has no {what}");
    replace(model, &|_, old| new.get(&old.identity()));
    Ok(())
}

/// Refuses a merge into halves that would round most of the terms away.
fn require_room_for_terms(model: &dyn Field) -> Result<()> {
    let (mut kept, mut whole, mut halves) = (0.0, 0.0, None);
    for it in adapted(model).iter().filter(|it| matches!(it.param.dtype(), DType::F16 | DType::BF16)) {
        let wide = |param: &Param| param.slot().values()?.to_dtype(DType::F32)?.flatten(1, -1);
        let (down, up) = (wide(&it.factors[0])?, wide(&it.factors[1])?);
        let term = (up.matmul(&down)? * (it.alpha / down.dim(0)?.size()? as f64))?;
        let step = (wide(&it.param.merged()?)? - wide(it.param)?)?;
        kept += (step * &term)?.sum(..)?.item::<f32>()?;
        whole += term.square()?.sum(..)?.item::<f32>()?;
        halves = Some(it.param.dtype());
    }
    let Some(dtype) = halves.filter(|_| 2.0 * kept < whole) else { return Ok(()) };
    Err(err!(
        Value,
        "the adapter is so small that weights of {dtype} would keep only {:.0}% of it; leave it unmerged, or call \
         `set_dtype(DType::F32)` first and keep that",
        100.0 * kept / whole
    ))
}

fn merge_lora(model: &mut dyn Field) -> Result<()> {
    require_room_for_terms(model)?;
    undo(model, "LoRA", Rule::is_lora, |param| {
        let (before, merged) = (base::numbers(&base::sample(&param.slot().values()?)?)?, param.merged()?);
        merged.slot().history().before_merges.push(before);
        Ok(merged)
    })?;
    weights(model).iter().for_each(|it| it.slot.history().replaced = None);
    Ok(())
}

/// Gives the base's values back to the weights that a loaded adapter set.
fn put_back(model: &dyn Field) -> Result<()> {
    for it in weights(model) {
        let Some((values, source)) = it.slot.history().replaced.take() else { continue };
        it.slot.set(&values)?;
        it.slot.history().source = source;
    }
    Ok(())
}

/// Only the parameters in `model` can be replaced, so any others of the `chosen` weights would be left behind.
fn require_unshared(model: &dyn Field, chosen: &[Named]) -> Result<()> {
    let mut inside = HashMap::new();
    parameters(model)
        .iter()
        .for_each(|it| *inside.entry(it.param.slot().id()).or_insert(0) += it.param.own_handles());
    for Named { path, param, .. } in chosen {
        ensure!(
            param.handles() <= inside[&param.slot().id()],
            Value,
            "`{path}` is shared with a cell outside this one, which would not change with it; call this on the model that \
             holds them all, and take a `share` or a `slice` afterwards. Or `drop` the other, or use `duplicate` for a copy that stays as it is"
        );
    }
    Ok(())
}

/// Puts what `new` gives for a path and its parameter in the place of that. A weight is frozen while it has LoRA.
fn replace<'a>(model: &mut dyn Field, new: &dyn Fn(&str, &Param) -> Option<&'a Param>) {
    let had_lora = !adapted(model).is_empty();
    crate::module::before_edit(model, None);
    let mut with_new_lora = Vec::new();
    walk_mut(model, &mut |path, field| {
        if let Some(param) = (field as &mut dyn Any).downcast_mut::<Param>()
            && let Some(new) = new(path, param)
        {
            param.stand_for(new);
            with_new_lora.extend(new.factors().map(|_| path.to_owned()));
            if new.rule().is_some_and(Rule::is_lora) && !new.is_frozen() {
                new.slot().set_frozen(true);
                new.slot().history().freezer = Freezer::Lora;
            }
        }
    });
    modes::thaw_beside(model, &with_new_lora);
    let with_lora: HashSet<_> = adapted(model).iter().map(|it| it.param.slot().id()).collect();
    let all = beside_factors(model);
    // Such a model has no other base than itself.
    let is_trained_in_whole = all.iter().all(|(it, _)| !it.is_param || it.slot.is_altered());
    for (Weight { slot, .. }, is_lacking) in all {
        if !had_lora && !with_lora.is_empty() && is_lacking {
            let source = &mut slot.history().source;
            *source = match *source {
                _ if is_trained_in_whole => Source::Loaded,
                Source::New => Source::Added,
                other => other,
            };
        }
        if !with_lora.contains(&slot.id()) && slot.history().freezer == Freezer::Lora {
            slot.history().freezer = Freezer::User;
            slot.set_frozen(slot.quantization().is_some());
        }
    }
}
