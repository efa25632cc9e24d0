//! Ways to stretch a rotary embedding's wavelengths.

use std::f64::consts::TAU;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};

/// The `rope_scaling` of a published model, with the names of `transformers`. Each divides some frequencies by `factor`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RotaryScaling {
    /// All of them.
    Linear {
        /// How many times longer the context is.
        factor: f64,
    },
    /// Those that turned few times in the original context, as in Llama 3.1.
    Llama3 {
        /// How many times longer the context is.
        factor: f64,
        /// With fewer turns than this, a frequency is divided in full.
        low_freq_factor: f64,
        /// With more turns than this, it is kept.
        high_freq_factor: f64,
        /// The length of the original context.
        original_max_position_embeddings: usize,
    },
    /// As `Llama3`, but by the pair's index. The turned features are also multiplied by `0.1 * ln(factor) + 1`.
    Yarn {
        /// How many times longer the context is.
        factor: f64,
        /// With fewer turns than this, a frequency is divided in full. It is usually 1.
        beta_slow: f64,
        /// With more turns than this, it is kept. It is usually 32.
        beta_fast: f64,
        /// The length of the original context.
        original_max_position_embeddings: usize,
    },
}

impl RotaryScaling {
    /// From the `plain` frequencies of `dim` features, those to use, and what the turned features are multiplied by.
    pub(super) fn apply(
        self,
        plain: impl Iterator<Item = f64>,
        dim: usize,
        base: f64,
    ) -> Result<(Arc<[f64]>, f64)> {
        let (factor, [few, many], context) = match self {
            Self::Linear { factor } => (factor, [1.0, 2.0], 1),
            Self::Llama3 {
                factor,
                low_freq_factor: few,
                high_freq_factor: many,
                original_max_position_embeddings: context,
            }
            | Self::Yarn {
                factor,
                beta_slow: few,
                beta_fast: many,
                original_max_position_embeddings: context,
            } => (factor, [few, many], context),
        };
        let is_sound =
            factor >= 1.0 && factor.is_finite() && 0.0 < few && few < many && many.is_finite() && context > 0;
        ensure!(is_sound, Value, "rotary_embedding" =>
            "needs a factor of at least 1, a context, and numbers of turns that rise from above 0, but got {self:?}");
        let pair_with = |turns: f64| dim as f64 * (context as f64 / (turns * TAU)).ln() / (2.0 * base.ln());
        let (first, last) = (pair_with(many).floor().max(0.0), pair_with(few).ceil().min(dim as f64 - 1.0));
        let scaled = plain.enumerate().map(|(pair, frequency)| {
            let kept = match self {
                Self::Linear { .. } => 0.0,
                Self::Llama3 { .. } => (context as f64 * frequency / TAU - few) / (many - few),
                Self::Yarn { .. } => {
                    1.0 - (pair as f64 - first) / if first == last { 1e-3 } else { last - first }
                }
            };
            frequency * (kept.clamp(0.0, 1.0) * (1.0 - 1.0 / factor) + 1.0 / factor)
        });
        Ok((scaled.collect(), if matches!(self, Self::Yarn { .. }) { 0.1 * factor.ln() + 1.0 } else { 1.0 }))
    }
}
