//! Whether a tensor holds logits, probabilities, their logarithms or targets, where what made it tells.
//!
//! A loss computes a number from any of them, and the model even learns a little from the wrong one.

use crate::device::{Binary, DType, Device, Reduce, Unary};
use crate::error::{Result, bail, ensure};
use crate::tensor::{Op, Tensor};

#[derive(Clone, Copy)]
pub(super) struct Made {
    by: Maker,
    /// Of a softmax, or of a linear layer's outputs, unless the elements have moved.
    axis: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Batch,
    Linear,
    /// Unlike a linear layer, it may be a fixed blur of probabilities.
    Convolution,
    Sigmoid,
    Softmax,
    LogSoftmax,
    /// A class that was chosen by one of the above.
    Decision,
    /// A softmax of a linear layer's only output, which is always 1.
    Lone,
    /// An argmax of the same, which is always 0.
    LoneDecision,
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
    Classes,
}

/// That of the output of `op`, if `op` is one, or only moves, averages or tempers the elements of one's.
pub(super) fn after(op: &Op, inputs: &[&Tensor]) -> Option<Made> {
    use Maker::*;
    let (input, made) = (inputs.first()?, |by, axis| Some(Made { by, axis }));
    let before = input.0.hints.made;
    let (moved, is_by) = (before.map(|it| Made { axis: None, ..it }), |maker| input.maker() == Some(maker));
    match op {
        Op::Linear(_) => made(Linear, input.ndims().checked_sub(1)),
        Op::Conv(_) | Op::ConvTranspose(_) => made(Convolution, None),
        Op::Unary(Unary::Sigmoid) => made(if is_by(Sigmoid) { Repeated } else { Sigmoid }, None),
        Op::Softmax(it) => {
            let by = match before.filter(|before| before.axis == Some(it.axis)).map(|it| it.by) {
                Some(Softmax) => Repeated,
                _ if it.log => LogSoftmax,
                Some(Linear) if input.0.shape[it.axis].is(1) => Lone,
                _ => Softmax,
            };
            made(by, Some(it.axis))
        }
        Op::ArgExtreme(it)
            if is_by(Linear) && before?.axis == Some(it.axis) && input.0.shape[it.axis].is(1) =>
        {
            made(LoneDecision, None)
        }
        Op::ArgExtreme(_) | Op::ArgTopK(_) | Op::Comparison(_)
            if inputs.get(1).is_none_or(|it| it.ndims() == 0) =>
        {
            made(if before?.by == Batch { Batch } else { Decision }, None)
        }
        Op::Cast(_) => before,
        Op::Permute(order) if is_by(LogSoftmax) => {
            made(LogSoftmax, order.0.iter().position(|&it| Some(it) == before.and_then(|it| it.axis)))
        }
        Op::Reshape(_) | Op::Permute(_) | Op::Slice(_) | Op::Expand(_) | Op::Flip(_) => moved,
        Op::IndexSelect(_) | Op::Gather(_) | Op::Pool(_) | Op::AdaptivePool(_) | Op::Resize(_) => moved,
        Op::Reduction(it) if it.op == Reduce::Mean => moved,
        Op::Cat(_) => moved.filter(|_| inputs.iter().all(|it| it.maker() == input.maker())),
        Op::Binary(Binary::Mul | Binary::Div) if inputs[1].ndims() == 0 => {
            before.filter(|it| matches!(it.by, Batch | Linear | Convolution))
        }
        _ => None,
    }
}

/// Refuses an `op` of a batch's predictions and its targets, one `[n, 1]` and one `[n]`, which would pair each sample with all.
pub(super) fn require_paired(name: &'static str, op: &Op, inputs: &[&Tensor]) -> Result<()> {
    let (Op::Binary(Binary::Sub | Binary::Mul) | Op::Comparison(_), &[a, b]) = (op, inputs) else {
        return Ok(());
    };
    let (column, row) = if a.ndims() > b.ndims() { (a, b) } else { (b, a) };
    let ([length, width], [other]) = (&column.0.shape[..], &row.0.shape[..]) else { return Ok(()) };
    let has_samples =
        |it: &Tensor| it.per_sample().is_some_and(|it| it.axis == Some(0) && length.is(it.length));
    let is_crossed = width.is(1) && !length.is(1) && length.is(*other) && has_samples(a) && has_samples(b);
    // Two predictions, or two targets, are paired on purpose in a ranking loss.
    let is_mixed =
        || a.maker().zip(b.maker()).is_some_and(|(a, b)| (a == Maker::Batch) != (b == Maker::Batch));
    ensure!(!(is_crossed && is_mixed()), Shape, name =>
        "would broadcast {} and {} to [{length}, {length}], and so pair each sample's prediction with every target; call \
         `squeeze(1)` on the one of two axes, or for all pairs `unsqueeze(0)` on the other", a.0.shape, b.0.shape);
    Ok(())
}

impl Tensor {
    fn maker(&self) -> Option<Maker> {
        self.0.hints.made.map(|it| it.by)
    }

    pub(in crate::tensor) fn is_made_by_batch(&self) -> bool {
        self.maker() == Some(Maker::Batch)
    }

    /// For a linear layer's result that other operations have computed.
    #[must_use]
    pub(in crate::tensor) fn made_by_linear(mut self) -> Self {
        self.hints_mut().made = Some(Made { by: Maker::Linear, axis: self.ndims().checked_sub(1) });
        self
    }

    /// For a part of a batch, unless an operation is known to have made it.
    #[must_use]
    pub(in crate::tensor) fn made_by_batch(mut self) -> Self {
        self.hints_mut().made.get_or_insert(Made { by: Maker::Batch, axis: None });
        self
    }

    /// Fails if this is a part of the batch, and its `target` what a sigmoid or a softmax gave.
    pub(crate) fn expect_predictions(&self, name: &'static str, target: &Self) -> Result<()> {
        let is_swapped = self.is_made_by_batch()
            && target.has_gradient()
            && matches!(target.maker(), Some(Maker::Sigmoid | Maker::Softmax));
        ensure!(!is_swapped, Value, name => "takes the predictions first, but got the batch's targets there; swap its arguments");
        Ok(())
    }

    /// Fails if these targets are whole numbers other than 0 and 1 where their `losses` count, as a mask of 0 and 255 is.
    pub(crate) fn expect_binary(&self, name: &'static str, losses: &Self) -> Result<()> {
        if self.is_symbolic() || losses.is_symbolic() || self.element_count() == 0 {
            return Ok(());
        }
        let targets = self.bare();
        // One reading, since each waits for a GPU.
        let ends = Self::stack(&[targets.min(..)?, targets.max(..)?], 0)?.to_device(Device::Cpu)?;
        if ends.to_dtype(DType::F64)?.to_vec::<f64>()?.iter().all(|&it| it > -1.0 && it < 2.0) {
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
        let Some(Made { by: maker, axis }) = self.0.hints.made else { return Ok(()) };
        let (wanted, found, mend) = match (scale, maker) {
            // A contrastive loss normalises its square of scores both ways.
            (LogProbabilitiesAlong(classes), LogSoftmax)
                if axis.is_some_and(|it| !self.0.shape[it].is(self.0.shape[classes])) =>
            {
                bail!(Value, name =>
                    "has its classes on axis {classes}, but its {role} is a `log_softmax` along another; take it along the classes")
            }
            (LogProbabilitiesAlong(_), _) => return self.expect_scale(name, role, LogProbabilities),
            (Probability | BinaryLogits, Lone) => bail!(Value, name =>
                "got as its {role} a softmax of one value, which is always 1; for one logit a sample, use \
                 `binary_cross_entropy_with_logits` with no softmax"),
            (Classes, LoneDecision) => bail!(Value, name =>
                "got as its {role} the `argmax` of one logit, which is always 0; give it `logits.gt(0)?`"),
            (Classes, _) => return Ok(()),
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
            (Probabilities, LogSoftmax) => ("probabilities", "`log_softmax`", "use `softmax` in its place"),
            _ => return Ok(()),
        };
        bail!(Value, name => "expects {wanted} as its {role}, but got the result of {found}; {mend}")
    }
}
