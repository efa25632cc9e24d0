//! Where the positions behind a tensor came from, in a call whose tokens do not stand at 0, 1, 2 and so on.
//!
//! A model may rightly have no positions, or find them by itself, or count from 0 for another sequence such as an
//! encoder's. So a count is a mistake only if it is as long as the tokens, and reaches the logits by their way.

use crate::context::{Key, Part};
use crate::tensor::{Op, Tensor, op};

const MISCOUNT: Part<Option<Miscount>> = Part::new(Key::Miscount);

/// How a count from 0 would be wrong for the `time` tokens of a call.
#[derive(Clone, Copy)]
pub(crate) struct Miscount {
    pub(crate) time: usize,
    /// Whether they follow cached ones. If they only follow padding, their distances are still right.
    pub(crate) is_continued: bool,
}

impl Miscount {
    /// The output of `model`, and whether it was computed from such a count.
    pub(crate) fn watch<E>(
        this: Option<Self>,
        model: impl FnOnce() -> Result<Tensor, E>,
    ) -> Result<(Tensor, bool), E> {
        let output = MISCOUNT.during(this, model).0?;
        let is_wrong = matches!(output.0.hints.positions, Some(Positions::Embedded | Positions::Turned));
        Ok((output, is_wrong && this.is_some()))
    }
}

/// Where two meet, the later prevails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Positions {
    /// The tensor is itself a count from 0, of this length.
    Count(usize),
    /// A wrong count chose rows of an embedding, which need not be one of positions.
    Embedded,
    /// Those that came with the tokens.
    Given,
    /// A wrong count turned queries.
    Turned,
}

/// Those behind the `output` of `op`.
pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Positions> {
    let count = |axis: usize| output.0.shape[axis].get_static().map(Positions::Count);
    let first = inputs.first().and_then(|it| it.0.hints.positions);
    // After padding, no one offset suits all the rows.
    if let (Op::Binary(op::Binary::Add), &[a, b]) = (op, inputs)
        && let Some((count, _)) = [(a, b), (b, a)]
            .into_iter()
            .find(|it| it.0.miscount().is_some_and(|it| !it.is_continued) && it.1.numel().is(1))
    {
        return count.0.hints.positions;
    }
    match (op, first) {
        (Op::Arange(_), _) => MISCOUNT.with(|it| *it).and_then(|_| count(0)),
        (Op::Cast(_) | Op::Expand(_) | Op::Permute(_) | Op::Reshape(_), _) => first,
        (&Op::Slice(op::Slice { axis, start, step }), Some(Positions::Count(length))) => {
            count(axis).filter(|_| start.is(0) && step == 1 && inputs[0].0.shape[axis].is(length))
        }
        (Op::Rotary(_), _) if inputs[1].miscount().is_some_and(|it| it.is_continued) => {
            Some(Positions::Turned)
        }
        _ => {
            // Another sequence comes in as keys and values, or pooled, or joined on.
            let own = match op {
                Op::Cat(_) | Op::Reduction(_) => 0,
                Op::Attention(_) | Op::Matmul(_) => 1,
                _ => inputs.len(),
            };
            let passed = |(index, input): (usize, &&Tensor)| match input.0.hints.positions? {
                Positions::Count(_) => None,
                other => (other == Positions::Given || index < own).then_some(other),
            };
            inputs.iter().enumerate().filter_map(passed).max()
        }
    }
}

impl Tensor {
    /// Notes that these are the positions that come with some tokens.
    #[must_use]
    pub(crate) fn given_as_positions(mut self) -> Self {
        self.hints_mut().positions = Some(Positions::Given);
        self
    }

    /// Notes that these are the rows of an embedding at `indices`.
    #[must_use]
    pub(crate) fn embedded_from(mut self, indices: &Self) -> Self {
        if indices.miscount().is_some() {
            self.hints_mut().positions = Some(Positions::Embedded);
        }
        self
    }

    /// How these would be wrong as positions.
    fn miscount(&self) -> Option<Miscount> {
        let Positions::Count(length) = self.0.hints.positions? else { return None };
        MISCOUNT.with(|it| *it).filter(|it| it.time == length)
    }
}
