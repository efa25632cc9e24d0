//! Refusing to train beside frozen weights that were meant to be loaded or trained, and are still random.

use std::collections::HashSet;

use super::adapters::{adapted, beside_factors};
use super::field::Field;
use super::history::Source;
use super::path::split_last;
use super::walk::Weight;
use crate::error::{Result, bail};

fn is_frozen_matrix(weight: &Weight<'_>) -> bool {
    weight.is_param && weight.slot.is_frozen() && weight.slot.shape().ndims() > 1
}

/// Whether it is a frozen matrix that still has its random values.
fn is_drawn(weight: &Weight<'_>) -> bool {
    let is_new = matches!(weight.slot.history().source, Source::New | Source::Added);
    is_new && is_frozen_matrix(weight) && weight.slot.init().is_some_and(|it| it.as_constant().is_none())
}

/// Refuses to train the adapters of a loaded model, whose weights are `all`, beside a random matrix that was frozen with the base.
/// Without adapters that is usual, as in the target network of BYOL.
pub(super) fn require_none_left_drawn(model: &dyn Field, all: &[Weight<'_>]) -> Result<()> {
    let drawn: HashSet<_> = all
        .iter()
        .filter(|it| is_drawn(it) && it.slot.history().frozen_among > 0)
        .map(|it| it.slot.id())
        .collect();
    if drawn.is_empty() || !all.iter().any(|it| it.slot.history().source == Source::Loaded) {
        return Ok(());
    }
    let with_lora: HashSet<_> = adapted(model).iter().map(|it| it.param.slot().id()).collect();
    if with_lora.is_empty() {
        return Ok(());
    }
    let mut lacking = beside_factors(model);
    lacking.retain(|it| it.1);
    for (Weight { path, slot, .. }, _) in &lacking {
        // A call that covered more than the base lacks may have meant only the base.
        if drawn.contains(&slot.id())
            && !with_lora.contains(&slot.id())
            && slot.history().frozen_among > lacking.len()
        {
            let cell = Some(split_last(path).0).filter(|it| !it.is_empty()).unwrap_or(path);
            bail!(
                Gradient,
                "`{path}` was neither loaded nor trained, but was frozen with the loaded weights, and would stay random; call \
                 `unfreeze_matching(\"{cell}\")`. If it is to stay as it was drawn, say so with `freeze_matching(\"{cell}\")`"
            );
        }
    }
    Ok(())
}

/// Refuses to train beside a base that a partial load has missed altogether, as it does one that the file has under another name.
pub(super) fn require_frozen_loaded(all: &[Weight<'_>]) -> Result<()> {
    let mut frozen = all.iter().filter(|it| is_frozen_matrix(it)).peekable();
    if let Some(Weight { path, .. }) = frozen.peek().copied()
        && frozen.all(|it| is_drawn(it) && it.slot.history().was_missed)
    {
        bail!(
            Gradient,
            "`{path}` and all else that is frozen would stay random, since a partial load had nothing for them and left other \
             tensors unused; load without `partial` to see how to rename those, or `ignore` what is to stay as it was drawn"
        );
    }
    Ok(())
}
