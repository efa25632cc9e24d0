//! The options of a low-rank adapter, and making one.

use crate::error::{Result, ensure};
use crate::module::rule::Rule;
use crate::module::{Init, Param};

pub(super) const DEFAULT_ALPHA: f64 = 8.0;

/// For [`add_lora`](super::Adapt::add_lora): a weight becomes `weight + B · A * alpha / rank`.
///
/// For a weight of `[out, in, ..]`, `A` is `[rank, in, ..]`, uniform within `±1 / sqrt(in * ..)`, and `B` is zeros of
/// `[out, rank]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[doc(alias = "LoraConfig")]
pub struct Lora {
    rank: usize,
    alpha: f64,
}

impl Lora {
    /// With an `alpha` of 8, as in PEFT.
    pub fn new(rank: usize) -> Self {
        Self { rank, alpha: DEFAULT_ALPHA }
    }

    /// The term is multiplied by `alpha / rank`.
    #[doc(alias = "lora_alpha")]
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    pub(super) fn added_to(self, weight: &Param) -> Result<Param> {
        let (Self { rank, alpha }, shape) = (self, weight.shape());
        ensure!(
            rank > 0 && alpha.is_finite(),
            Value,
            "LoRA needs a rank of at least 1 and a finite alpha, but got {rank} and {alpha}"
        );
        let down = Param::new(shape.with(0, rank), Init::for_fan_in(shape.with(0, 1).numel().size()?));
        let up = Param::new([shape[0], rank.into()], Init::zeros());
        weight.derived(Rule::Lora { alpha }, vec![down, up], Vec::new())
    }
}
