//! Ending a run whose numbers are no longer finite, before they reach a checkpoint.

use std::path::PathBuf;

use crate::error::{Error, Result, err};
use crate::module::Module;
use crate::module::walk::weights;

/// A finite loss can have a gradient that is not, which the next loss would show too late.
pub(super) fn require_finite_weights(model: &dyn Module, latest: Option<PathBuf>) -> Result<()> {
    for weight in weights(model).iter().filter(|it| !it.is_alias && it.slot.dtype().is_float()) {
        let values = weight.slot.values()?;
        // A step would have made it plain.
        if values.compact().is_some() {
            continue;
        }
        // On the CPU, since a shader's compiler may assume that all is finite.
        let values = values.to_device(crate::Device::Cpu)?;
        // Times zero, an infinity is NaN too. A buffer or a frozen parameter may have them on purpose, as a mask.
        let values = if weight.is_param && !weight.slot.is_frozen() { (values * 0)? } else { values };
        if values.ne(&values)?.to_dtype(crate::DType::F32)?.sum(..)?.item::<f32>()? > 0.0 {
            return Err(diverged(&format!("`{}` is not finite", weight.path), latest));
        }
    }
    Ok(())
}

/// `latest` is where the run's checkpoint is kept.
pub(super) fn require_finite(name: &str, value: f64, latest: &dyn Fn() -> Option<PathBuf>) -> Result<()> {
    if value.is_finite() { Ok(()) } else { Err(diverged(&format!("the {name} is {value}"), latest())) }
}

fn diverged(symptom: &str, latest: Option<PathBuf>) -> Error {
    let latest = latest.filter(|path| path.exists());
    let (kept, start) = latest.map_or_else(Default::default, |path| {
        (format!(", and {} is left as it was", path.display()), ", perhaps from those weights,")
    });
    err!(
        Value,
        "{symptom}, so training stopped{kept}; look for NaN or huge values in the data, or begin a new run{start} with a \
         lower learning rate or `clip_norm`"
    )
}
