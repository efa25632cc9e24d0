//! Whether a tensor holds logits, probabilities or their logarithms, where the operation that made it tells.
//!
//! A loss computes a number from any of them, and the model even learns a little from the wrong one.

use crate::device::Unary;
use crate::error::{Result, bail};
use crate::tensor::{Op, Tensor};

/// The operation that made the values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Maker {
    Linear,
    Sigmoid,
    Softmax,
    LogSoftmax,
}

/// What a loss takes.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    ClassLogits,
    BinaryLogits,
    LogProbabilities,
    Probabilities,
}

/// That of the output of `op`, if `op` is one or only moves or converts the elements of one's.
pub(super) fn after(op: &Op, inputs: &[&Tensor]) -> Option<Maker> {
    match op {
        Op::Linear(_) => Some(Maker::Linear),
        Op::Unary(Unary::Sigmoid) => Some(Maker::Sigmoid),
        Op::Softmax(it) => Some(if it.log { Maker::LogSoftmax } else { Maker::Softmax }),
        Op::Cast(_) | Op::Reshape(_) | Op::Permute(_) | Op::Slice(_) | Op::IndexSelect(_) => {
            inputs[0].0.hints.maker
        }
        Op::Cat(_) => {
            inputs[0].0.hints.maker.filter(|&first| inputs.iter().all(|it| it.0.hints.maker == Some(first)))
        }
        _ => None,
    }
}

impl Tensor {
    /// Fails if this, which has the `role` in the loss `name`, is known not to be on the `scale`.
    pub(crate) fn expect_scale(&self, name: &'static str, role: &str, scale: Scale) -> Result<()> {
        use {Maker::*, Scale::*};
        let Some(maker) = self.0.hints.maker else { return Ok(()) };
        let (wanted, found, mend) = match (scale, maker) {
            (ClassLogits, Softmax) => (
                "logits",
                "a softmax",
                "the loss applies one itself, so leave it out, or give the loss `log()` of its result",
            ),
            (BinaryLogits, Sigmoid | Softmax) => {
                ("logits", "a sigmoid or a softmax", "leave that out, or use `binary_cross_entropy`")
            }
            (LogProbabilities, Linear) => ("log-probabilities", "a linear layer", "call `log_softmax` on it"),
            (LogProbabilities, Sigmoid | Softmax) => (
                "log-probabilities",
                "a sigmoid or a softmax",
                "use `log_sigmoid` or `log_softmax` in its place",
            ),
            (Probabilities, Linear) => {
                ("probabilities", "a linear layer", "call `softmax` or `sigmoid` on it")
            }
            (Probabilities, LogSoftmax) => ("probabilities", "`log_softmax`", "use `softmax` in its place"),
            _ => return Ok(()),
        };
        bail!(Value, name => "expects {wanted} as its {role}, but got the result of {found}; {mend}")
    }
}
