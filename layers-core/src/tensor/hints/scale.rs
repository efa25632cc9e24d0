//! Whether a tensor holds logits, probabilities or their logarithms, where the operation that made it tells.
//!
//! A loss computes a number from any of them, and the model even learns a little from the wrong one.

use crate::device::{Binary, Device, Reduce, Unary};
use crate::error::{Result, bail, ensure};
use crate::tensor::{Op, Tensor};

/// The operation that made the values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Maker {
    Linear,
    /// Unlike a linear layer, it may be a fixed blur of probabilities.
    Convolution,
    Sigmoid,
    Softmax,
    LogSoftmax,
    /// A sigmoid or a softmax of the same again.
    Repeated,
}

/// What a loss takes.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    ClassLogits,
    BinaryLogits,
    LogProbabilities,
    Probabilities,
}

/// That of the output of `op`, if `op` is one, or only moves, averages or tempers the elements of one's.
pub(super) fn after(op: &Op, inputs: &[&Tensor]) -> Option<Maker> {
    let first = inputs.first()?.0.hints.maker;
    match op {
        Op::Linear(_) => Some(Maker::Linear),
        Op::Conv(_) | Op::ConvTranspose(_) => Some(Maker::Convolution),
        Op::Unary(Unary::Sigmoid) if first == Some(Maker::Sigmoid) => Some(Maker::Repeated),
        Op::Unary(Unary::Sigmoid) => Some(Maker::Sigmoid),
        Op::Softmax(_) if first == Some(Maker::Softmax) => Some(Maker::Repeated),
        Op::Softmax(it) => Some(if it.log { Maker::LogSoftmax } else { Maker::Softmax }),
        Op::Cast(_) | Op::Reshape(_) | Op::Permute(_) | Op::Slice(_) | Op::Expand(_) | Op::Flip(_) => first,
        Op::IndexSelect(_) | Op::Gather(_) | Op::Pool(_) | Op::AdaptivePool(_) | Op::Resize(_) => first,
        Op::Reduction(it) if it.op == Reduce::Mean => first,
        Op::Cat(_) => first.filter(|_| inputs.iter().all(|it| it.0.hints.maker == first)),
        Op::Binary(Binary::Mul | Binary::Div) if inputs[1].ndims() == 0 => {
            first.filter(|it| matches!(it, Maker::Linear | Maker::Convolution))
        }
        _ => None,
    }
}

impl Tensor {
    /// For a linear layer's result that other operations have computed.
    #[must_use]
    pub(in crate::tensor) fn as_linear(mut self) -> Self {
        self.hints_mut().maker = Some(Maker::Linear);
        self
    }

    /// Fails if these targets are whole numbers other than 0 and 1 where their `losses` count, as a mask of 0 and 255 is.
    pub(crate) fn expect_binary(&self, name: &'static str, losses: &Self) -> Result<()> {
        // Reading them would wait for a GPU.
        if self.is_symbolic()
            || losses.is_symbolic()
            || self.device() != Device::Cpu
            || self.element_count() == 0
        {
            return Ok(());
        }
        let targets = self.bare();
        if targets.min(..)?.item::<f64>()? > -1.0 && targets.max(..)?.item::<f64>()? < 2.0 {
            return Ok(());
        }
        let counted = targets.masked_fill(&losses.bare().eq(0)?, 0)?;
        let (least, most) = (counted.min(..)?.item::<f64>()?, counted.max(..)?.item::<f64>()?);
        ensure!((least >= 0.0 && most <= 1.0) || counted.ne(counted.round()?)?.any(..)?.item::<bool>()?, Value, name =>
            "expects targets from 0 to 1, but got labels from {least} to {most}; compare them with the positive class, \
             or to leave some out, give those a `weight` of 0");
        Ok(())
    }

    /// Fails if this, which has the `role` in the loss `name`, is known not to be on the `scale`.
    pub(crate) fn expect_scale(&self, name: &'static str, role: &str, scale: Scale) -> Result<()> {
        use {Maker::*, Scale::*};
        let Some(maker) = self.0.hints.maker else { return Ok(()) };
        let (wanted, found, mend) = match (scale, maker) {
            (_, Repeated) => bail!(Value, name =>
                "got as its {role} the result of a softmax or a sigmoid that was applied twice; leave out the first"),
            (ClassLogits, Sigmoid | Softmax) => {
                ("logits", "a sigmoid or a softmax", "the loss applies a softmax itself, so leave it out")
            }
            (BinaryLogits, Sigmoid | Softmax) => {
                ("logits", "a sigmoid or a softmax", "leave that out, or use `binary_cross_entropy`")
            }
            (LogProbabilities, Linear) => ("log-probabilities", "a linear layer", "call `log_softmax` on it"),
            (LogProbabilities, Convolution) => {
                ("log-probabilities", "a convolution", "call `log_softmax` on it")
            }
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
