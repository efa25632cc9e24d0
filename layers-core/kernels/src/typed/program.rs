//! A formula of each element of some arrays, which is computed in one pass over them.

use smallvec::SmallVec;

use super::{Binary, Comparison, Kind, Unary};
use crate::elementwise::Activation;

/// One value of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term(pub(super) usize);

/// Only `Convert`, `Choose`, and `Unary` for a sign take or give halves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// The array at this position.
    Input(usize),
    /// The bytes of one element.
    Constant([u8; 8]),
    Convert([Term; 1]),
    Unary(Unary, [Term; 1]),
    Activation(Activation, [Term; 1]),
    Binary(Binary, [Term; 2]),
    Compare(Comparison, [Term; 2]),
    Choose([Term; 3]),
    /// Compares the first two floats, and chooses between the others.
    Pick(Comparison, [Term; 4]),
}

impl Step {
    pub(super) fn operands(&self) -> &[Term] {
        match self {
            Self::Input(_) | Self::Constant(_) => &[],
            Self::Convert(operands) | Self::Unary(_, operands) | Self::Activation(_, operands) => operands,
            Self::Binary(_, operands) | Self::Compare(_, operands) => operands,
            Self::Choose(operands) => operands,
            Self::Pick(_, operands) => operands,
        }
    }

    /// In cheap passes.
    pub(super) fn cost(&self) -> usize {
        match self {
            Self::Input(_) | Self::Constant(_) => 0,
            Self::Unary(
                Unary::Neg | Unary::Abs | Unary::Relu | Unary::Floor | Unary::Ceil | Unary::Round,
                _,
            ) => 1,
            Self::Unary(..) | Self::Activation(..) => 4,
            Self::Binary(Binary::Pow, _) => 8,
            _ => 1,
        }
    }
}

/// Steps, each of which uses earlier ones. An operation on halves is done in `f32`, and its result is rounded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub(super) steps: SmallVec<[(Step, Kind); 8]>,
    pub(super) inputs: usize,
    pub(super) outputs: SmallVec<[Term; 2]>,
}

impl Program {
    /// The next of the arrays that it will be given.
    pub fn input(&mut self, kind: Kind) -> Term {
        self.inputs += 1;
        self.add(Step::Input(self.inputs - 1), kind)
    }

    /// One element, by its bytes.
    pub fn constant(&mut self, kind: Kind, element: &[u8]) -> Term {
        let mut bytes = [0; 8];
        bytes[..kind.size()].copy_from_slice(element);
        self.add(Step::Constant(bytes), kind)
    }

    /// Makes `term` the next of the results.
    pub fn output(&mut self, term: Term) {
        self.outputs.push(term);
    }

    pub fn kind(&self, term: Term) -> Kind {
        self.steps[term.0].1
    }

    pub fn output_kinds(&self) -> impl Iterator<Item = Kind> {
        self.outputs.iter().map(|&term| self.kind(term))
    }

    /// Converts as Rust's `as` does: integers wrap, and floats that become integers stop at the ends of the range.
    pub fn convert(&mut self, x: Term, to: Kind) -> Term {
        let from = self.kind(x);
        if from == to {
            return x;
        }
        let needs_f32 = (from.is_half() || to.is_half()) && from != Kind::F32 && to != Kind::F32;
        let x = if needs_f32 { self.convert(x, Kind::F32) } else { x };
        self.add(Step::Convert([x]), to)
    }

    pub fn unary(&mut self, op: Unary, x: Term) -> Term {
        let is_float = matches!(self.kind(x), Kind::F32 | Kind::F64) || self.kind(x).is_half();
        assert!(is_float || matches!(op, Unary::Neg | Unary::Abs | Unary::Relu), "{op:?} is for floats");
        match op {
            Unary::Neg | Unary::Abs => self.add(Step::Unary(op, [x]), self.kind(x)),
            _ => self.computed([x], None, |x| Step::Unary(op, x)),
        }
    }

    pub fn activation(&mut self, activation: Activation, x: Term) -> Term {
        assert!(self.kind(x) == Kind::F32 || self.kind(x).is_half(), "{activation:?} is for f32 and halves");
        self.computed([x], None, |x| Step::Activation(activation, x))
    }

    pub fn binary(&mut self, op: Binary, operands: [Term; 2]) -> Term {
        self.computed(operands, None, |operands| Step::Binary(op, operands))
    }

    pub fn compare(&mut self, op: Comparison, [a, b]: [Term; 2]) -> Term {
        let (op, operands) = match op {
            Comparison::Greater => (Comparison::Less, [b, a]),
            Comparison::GreaterOrEqual => (Comparison::LessOrEqual, [b, a]),
            _ => (op, [a, b]),
        };
        self.computed(operands, Some(Kind::Bool), |operands| Step::Compare(op, operands))
    }

    /// `yes` where `mask` holds, and `no` elsewhere.
    pub fn choose(&mut self, mask: Term, [yes, no]: [Term; 2]) -> Term {
        assert_eq!(self.kind(mask), Kind::Bool);
        let kind = self.common_kind([yes, no]);
        let step = match (self.steps[mask.0].0, self.steps[no.0].0) {
            (Step::Constant([flag, ..]), _) => return if flag == 0 { no } else { yes },
            // A clamp is written so, for its gradient's sake.
            (Step::Compare(Comparison::Less, [a, b]), Step::Binary(op, pair))
                if (op, pair, yes) == (Binary::Min, [a, b], a)
                    || (op, pair, yes) == (Binary::Max, [b, a], b) =>
            {
                return no;
            }
            (Step::Compare(op, [a, b]), _)
                if self.kind(a) == kind && matches!(kind, Kind::F32 | Kind::F64) =>
            {
                match op {
                    Comparison::NotEqual => Step::Pick(Comparison::Equal, [a, b, no, yes]),
                    _ => Step::Pick(op, [a, b, yes, no]),
                }
            }
            _ => Step::Choose([mask, yes, no]),
        };
        self.add(step, kind)
    }

    fn common_kind<const N: usize>(&self, operands: [Term; N]) -> Kind {
        let kind = self.kind(operands[0]);
        assert!(operands.iter().all(|&it| self.kind(it) == kind), "both operands have one type");
        kind
    }

    /// A step on operands of one kind, which its result has too unless another is given.
    fn computed<const N: usize>(
        &mut self,
        operands: [Term; N],
        result: Option<Kind>,
        step: impl FnOnce([Term; N]) -> Step,
    ) -> Term {
        let kind = self.common_kind(operands);
        let wide = if kind.is_half() { Kind::F32 } else { kind };
        let operands = operands.map(|it| self.convert(it, wide));
        let term = self.add(step(operands), result.unwrap_or(wide));
        self.convert(term, result.unwrap_or(kind))
    }

    /// A step that is there already is not done again.
    fn add(&mut self, step: Step, kind: Kind) -> Term {
        Term(self.steps.iter().position(|&known| known == (step, kind)).unwrap_or_else(|| {
            self.steps.push((step, kind));
            self.steps.len() - 1
        }))
    }
}
