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
    /// With its axis, unless the elements have moved.
    LogSoftmax(Option<usize>),
    /// A softmax of one value, which is always 1.
    Lone,
    /// A sigmoid or a softmax of the same again.
    Repeated,
}

/// What a loss takes.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    ClassLogits,
    BinaryLogits,
    LogProbabilities,
    /// The same, of the classes along this axis.
    LogProbabilitiesAlong(usize),
    Probabilities,
    /// That of the positive class, which `binary_cross_entropy` checks by value.
    Probability,
}

/// That of the output of `op`, if `op` is one, or only moves, averages or tempers the elements of one's.
pub(super) fn after(op: &Op, inputs: &[&Tensor]) -> Option<Maker> {
    let moved = |input: &Tensor| match input.0.hints.maker {
        Some(Maker::LogSoftmax(_)) => Some(Maker::LogSoftmax(None)),
        other => other,
    };
    let first = moved(inputs.first()?);
    match op {
        Op::Linear(_) => Some(Maker::Linear),
        Op::Conv(_) | Op::ConvTranspose(_) => Some(Maker::Convolution),
        Op::Unary(Unary::Sigmoid) if first == Some(Maker::Sigmoid) => Some(Maker::Repeated),
        Op::Unary(Unary::Sigmoid) => Some(Maker::Sigmoid),
        Op::Softmax(_) if first == Some(Maker::Softmax) => Some(Maker::Repeated),
        Op::Softmax(it) if it.log => Some(Maker::LogSoftmax(Some(it.axis))),
        Op::Softmax(it) => Some(if inputs[0].0.shape[it.axis].is(1) { Maker::Lone } else { Maker::Softmax }),
        Op::Cast(_) => inputs[0].0.hints.maker,
        Op::Reshape(_) | Op::Permute(_) | Op::Slice(_) | Op::Expand(_) | Op::Flip(_) => first,
        Op::IndexSelect(_) | Op::Gather(_) | Op::Pool(_) | Op::AdaptivePool(_) | Op::Resize(_) => first,
        Op::Reduction(it) if it.op == Reduce::Mean => first,
        Op::Cat(_) => first.filter(|_| inputs.iter().all(|it| moved(it) == first)),
        Op::Binary(Binary::Mul | Binary::Div) if inputs[1].ndims() == 0 => {
            first.filter(|it| matches!(it, Maker::Linear | Maker::Convolution))
        }
        _ => None,
    }
}

/// Refuses an `op` of a batch's predictions and its targets, one `[n, 1]` and one `[n]`, which would pair each sample with all.
pub(super) fn require_paired(name: &'static str, op: &Op, inputs: &[&Tensor]) -> Result<()> {
    let (Op::Binary(Binary::Sub | Binary::Mul), &[a, b]) = (op, inputs) else { return Ok(()) };
    let (column, row) = if a.ndims() > b.ndims() { (a, b) } else { (b, a) };
    let ([length, width], [other]) = (&column.0.shape[..], &row.0.shape[..]) else { return Ok(()) };
    let has_samples =
        |it: &Tensor| it.per_sample().is_some_and(|it| it.axis == Some(0) && length.is(it.length));
    let is_crossed = width.is(1) && !length.is(1) && length.is(*other) && has_samples(a) && has_samples(b);
    // Two predictions, or two targets, are paired on purpose in a ranking loss.
    ensure!(!is_crossed || a.0.hints.maker.is_some() == b.0.hints.maker.is_some(), Shape, name =>
        "would broadcast {} and {} to [{length}, {length}], and so pair each sample's prediction with every target; call \
         `squeeze(1)` on the one of two axes, or for all pairs `unsqueeze(0)` on the other", a.0.shape, b.0.shape);
    Ok(())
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
            (LogProbabilitiesAlong(classes), LogSoftmax(Some(axis))) if axis != classes => {
                bail!(Value, name =>
                "has its classes on axis {classes}, but its {role} is a `log_softmax` along axis {axis}; take it along the classes")
            }
            (LogProbabilitiesAlong(_), _) => return self.expect_scale(name, role, LogProbabilities),
            (Probability | BinaryLogits, Lone) => bail!(Value, name =>
                "got as its {role} a softmax of one value, which is always 1; for one logit a sample, use \
                 `binary_cross_entropy_with_logits` with no softmax"),
            (_, Repeated) => bail!(Value, name =>
                "got as its {role} the result of a softmax or a sigmoid that was applied twice; leave out the first"),
            (ClassLogits, Sigmoid | Softmax) => {
                ("logits", "a sigmoid or a softmax", "it applies a softmax itself, so leave it out")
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
            (Probabilities, LogSoftmax(_)) => {
                ("probabilities", "`log_softmax`", "use `softmax` in its place")
            }
            _ => return Ok(()),
        };
        bail!(Value, name => "expects {wanted} as its {role}, but got the result of {found}; {mend}")
    }
}
