//! Shrinking and adapting a model at its weights, so that its cells and its `forward` stay as they are.

mod lora;
mod norms;
mod peft;
mod quantize;

use std::any::Any;
use std::collections::HashMap;
use std::path::Path;

pub use lora::Lora;
pub use quantize::QuantizeReport;

use crate::device::Quantization;
use crate::error::{Result, ensure};
use crate::module::build::require_built;
use crate::module::field::{Field, View};
use crate::module::path::with_parents;
use crate::module::rule::Rule;
use crate::module::walk::{walk, walk_mut};
use crate::module::{Module, Param, Pattern};

/// Quantisation, LoRA, and weight and spectral norm, for every cell.
///
/// A `pattern` is as in [`freeze_matching`](Module::freeze_matching), and must cover some parameter. A tied weight changes
/// under all its names. A call that fails leaves the model as it was.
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
    #[doc(alias("quantize_dynamic", "quantise"))]
    fn quantize(&mut self, pattern: &str, kind: Quantization) -> Result<QuantizeReport> {
        quantize::apply(self.as_field(), pattern, kind)
    }

    /// Adds a trainable term of low rank to each matrix or filter that `pattern` covers, and freezes that weight. The term
    /// starts as zero. For a weight `fc.weight`, its factors are `fc.lora_A.weight` and `fc.lora_B.weight`.
    #[doc(alias = "get_peft_model")]
    fn add_lora(&mut self, pattern: &str, lora: Lora) -> Result<()> {
        derive(self.as_field_mut(), pattern, &|it| lora.added_to(it.param))
    }

    /// Adds each low-rank term into its weight, which is then no longer quantised, and removes the factors.
    #[doc(alias = "merge_and_unload")]
    fn merge_lora(&mut self) -> Result<()> {
        merge(self.as_field_mut(), "LoRA", &|rule| matches!(rule, Rule::Lora { .. }))
    }

    /// Writes the factors alone to a folder, as PEFT does. It is an error if anything else is trainable, and so would be lost.
    fn save_lora(&self, folder: impl AsRef<Path>) -> Result<()> {
        peft::save(self.as_field(), folder.as_ref())
    }

    /// Adds the adapters that [`save_lora`](Self::save_lora) or PEFT wrote, in place of any that those weights have.
    fn load_lora(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        peft::load(self.as_field_mut(), folder.as_ref())
    }

    /// Has each matrix or filter that `pattern` covers give only directions, and a new `weight_g` the length of each row.
    fn weight_norm(&mut self, pattern: &str) -> Result<()> {
        derive(self.as_field_mut(), pattern, &|it| norms::by_rows(it.param))
    }

    /// Divides each matrix or filter that `pattern` covers by its largest singular value. Each call in training mode
    /// improves the estimate of that, which the new buffers `weight_u` and `weight_v` hold.
    fn spectral_norm(&mut self, pattern: &str) -> Result<()> {
        derive(self.as_field_mut(), pattern, &norms::spectral)
    }

    /// Makes each weight that has a weight or spectral norm a plain one of its present values.
    #[doc(alias("remove_parametrizations", "remove_weight_norm"))]
    fn merge_norms(&mut self) -> Result<()> {
        merge(self.as_field_mut(), "weight or spectral norm", &|rule| !matches!(rule, Rule::Lora { .. }))
    }
}

impl<M: Module + ?Sized> Adapt for M {}

/// One of a model's own parameters, which no other is computed from, under one of its names.
struct Named<'a> {
    path: String,
    param: &'a Param,
    /// The type of the nearest cell around it.
    cell: &'static str,
}

impl Named<'_> {
    fn id(&self) -> u64 {
        self.param.slot().id()
    }
}

fn parameters(model: &dyn Field) -> Result<Vec<Named<'_>>> {
    require_built(model)?;
    let (mut found, mut cells, mut parts) = (Vec::new(), HashMap::new(), 0);
    walk(model, &mut |path, _, view| match view {
        // A walk comes to a parameter's parts right after it.
        _ if parts > 0 => parts -= 1,
        View::Cell(cell) => _ = cells.insert(path.to_owned(), cell.info.name),
        View::Param(param) => {
            let cell = with_parents(path).filter_map(|it| cells.get(it)).last().copied().unwrap_or_default();
            found.push(Named { path: path.to_owned(), param, cell });
            parts = param.parts(path).len();
        }
        _ => {}
    });
    Ok(found)
}

/// Those that `pattern` covers, each under the first such name.
fn covered<'a>(model: &'a dyn Field, pattern: &str) -> Result<Vec<Named<'a>>> {
    let (pattern, mut all) = (Pattern::new(pattern), parameters(model)?);
    if !all.iter().any(|it| pattern.covers(&it.path)) {
        return Err(pattern.unmatched("parameter", all.iter().flat_map(|it| with_parents(&it.path))));
    }
    let mut seen = std::collections::HashSet::new();
    all.retain(|it| pattern.covers(&it.path) && seen.insert(it.id()));
    Ok(all)
}

/// Replaces each matrix or filter that `pattern` covers by what `make` gives.
fn derive(model: &mut dyn Field, pattern: &str, make: &dyn Fn(&Named) -> Result<Param>) -> Result<()> {
    let mut new = HashMap::new();
    for it in covered(model, pattern)?.iter().filter(|it| it.param.shape().ndims() > 1) {
        let path = &it.path;
        ensure!(
            it.param.rule().is_none(),
            Value,
            "`{path}` has LoRA or a norm already; merge that first, or leave it out of the pattern"
        );
        new.insert(it.id(), make(it).map_err(|error| error.context(format_args!("`{path}`")))?);
    }
    ensure!(!new.is_empty(), Value, "`{pattern}` covers only vectors, and no matrix or filter");
    replace(model, &new);
    Ok(())
}

fn merge(model: &mut dyn Field, what: &str, is_chosen: &dyn Fn(Rule) -> bool) -> Result<()> {
    let mut new = HashMap::new();
    for it in parameters(model)?.iter().filter(|it| it.param.rule().is_some_and(is_chosen)) {
        if !new.contains_key(&it.id()) {
            new.insert(it.id(), it.param.merged()?);
        }
    }
    ensure!(!new.is_empty(), Value, "the model has no {what} to merge");
    replace(model, &new);
    Ok(())
}

/// `new` is by the id of the slot that it is for. A weight that gets LoRA is frozen.
fn replace(model: &mut dyn Field, new: &HashMap<u64, Param>) {
    walk_mut(model, &mut |_, field| {
        if let Some(param) = (field as &mut dyn Any).downcast_mut::<Param>()
            && let Some(new) = new.get(&param.slot().id())
        {
            param.stand_for(new);
        }
    });
    new.values()
        .filter(|it| matches!(it.rule(), Some(Rule::Lora { .. })))
        .for_each(|it| it.slot().set_frozen(true));
}
