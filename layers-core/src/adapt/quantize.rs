//! Quantising a model's weights, and the report of that.

use std::fmt;

use indicatif::HumanBytes;

use super::covered;
use crate::device::{Device, Quantization};
use crate::error::{Result, ensure};
use crate::module::field::Field;
use crate::module::walk::weights;
use crate::printable::{printable, some_of};
use crate::sorting::Order;

/// What [`quantize`](super::Adapt::quantize) did. `Display` gives a line of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeReport {
    /// The path of each weight that is now quantised.
    pub quantized: Vec<String>,
    /// The path of each that the pattern covers but that was left alone, and why.
    pub skipped: Vec<(String, String)>,
    /// What all the model's weights now take.
    pub bytes: usize,
}

pub(super) fn apply(model: &dyn Field, pattern: &str, kind: Quantization) -> Result<QuantizeReport> {
    let (mut chosen, mut report) = (covered(model, pattern)?, QuantizeReport::default());
    for it in &chosen {
        let (path, slot) = (&it.path, it.param.slot());
        ensure!(
            slot.device() == Device::Cpu,
            Device,
            "quantised weights run on the cpu, but `{path}` is on {}",
            slot.device()
        );
        slot.require_idle()?;
    }
    // The report's line shows only the first few that are left, and vectors are no news.
    chosen.order_by_key(|it| it.param.shape().ndims() < 2);
    let count = chosen.len();
    for it in chosen {
        let was_frozen = it.param.is_frozen();
        match it.param.slot().quantize(kind)? {
            Ok(()) => {
                if !was_frozen {
                    it.param.slot().history().frozen_among = count;
                }
                report.quantized.push(it.path);
            }
            Err(why) => report.skipped.push((it.path, why)),
        }
    }
    report.bytes = weights(model)
        .iter()
        .filter(|it| !it.is_alias)
        .fold(0, |sum, it| sum.saturating_add(it.slot.bytes()));
    Ok(report)
}

impl fmt::Display for QuantizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "quantised {} weights, and the model takes {}",
            self.quantized.len(),
            HumanBytes(self.bytes as u64)
        )?;
        let skipped = self.skipped.iter().map(|(path, why)| format!("`{}` ({why})", printable(path)));
        if self.skipped.is_empty() { Ok(()) } else { write!(f, "; left alone: {}", some_of(skipped)) }
    }
}
