//! The formula of an operation's result, from those of its operands.

use super::{Formula, MAX_STACKED, Step, TermKind};
use crate::device::{Binary, Reduce, Unary};
use crate::tensor::origin::Origin;
use crate::tensor::{Op, Tensor, op};

/// A running total of losses would otherwise grow without end.
const MAX_STEPS: usize = 1024;

impl Formula {
    /// That of an `output` which is one of two `choices`, a score and a plain number, if the number only stands in for a
    /// count of 0 or for a mean of nothing.
    fn guarded(mut choices: [&Tensor; 2], output: &Tensor) -> Option<Self> {
        choices.sort_by_key(|it| it.formula().is_none());
        let (formula, stand_in) = (choices[0].formula()?.clone(), choices[1].plain_number()?);
        let [own, chosen] = [choices[0], output].map(|it| it.bare().item::<f64>().ok());
        if formula.degree == 1.0 && stand_in > 0.0 && stand_in <= 1.0 {
            let is_floor = chosen? == own?.max(stand_in);
            return is_floor.then(|| formula.then(Step::Max, Self::of(choices[1], 0)));
        }
        let is_of_nothing = own?.is_nan() && stand_in == 0.0 && formula.terms.last()?.is_zero();
        (own == chosen || chosen?.is_nan() || is_of_nothing).then_some(formula)
    }

    /// That of each element of the `output` of `op`, none of whose `inputs` holds single samples.
    pub(in crate::tensor) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Vec<Self>> {
        let count = output.element_count();
        if count > MAX_STACKED || !inputs.iter().any(|input| matches!(input.0.origin, Origin::Pooled(_))) {
            return None;
        }
        let elements = |input: &Tensor| {
            (0..input.element_count()).map(|index| Self::of(input, index)).collect::<Option<Vec<_>>>()
        };
        let step = match op {
            Op::Cast(_) if output.dtype().is_float() => return elements(inputs[0]),
            Op::Reshape(_) => return elements(inputs[0]),
            Op::Cat(op::Cat { axis: 0 }) => {
                return Some(inputs.iter().map(|it| elements(it)).collect::<Option<Vec<_>>>()?.concat());
            }
            Op::Slice(op::Slice { start, step, .. }) if inputs[0].ndims() == 1 => {
                return (0..count).map(|at| Self::of(inputs[0], start.get_static()? + at * step)).collect();
            }
            Op::Reduction(op::Reduction { op, .. }) if count == 1 => {
                let step = match op {
                    Reduce::Sum | Reduce::Mean => Step::Add,
                    Reduce::Product => Step::Mul,
                    Reduce::Max => Step::Max,
                    Reduce::Min => Step::Min,
                };
                let (parts, count) = (elements(inputs[0])?, inputs[0].element_count());
                let sum = parts.into_iter().reduce(|sum, part| sum.then(step, Some(part)))?;
                let divisor =
                    (*op == Reduce::Mean && count > 1).then(|| Self::known(TermKind::Number, count));
                return Some(vec![if divisor.is_some() { sum.then(Step::Div, divisor) } else { sum }]);
            }
            Op::Where(_) if count == 1 => return Some(vec![Self::guarded([inputs[1], inputs[2]], output)?]),
            Op::Unary(Unary::Neg) => Step::Neg,
            Op::Unary(Unary::Abs) => Step::Abs,
            Op::Unary(Unary::Exp) => Step::Exp,
            Op::Unary(Unary::Log) => Step::Log,
            Op::Unary(Unary::Sqrt) => Step::Sqrt,
            Op::Unary(unary @ (Unary::Relu | Unary::Log1p | Unary::Expm1)) => {
                let number = |number| Some(Self::known(TermKind::Number, number));
                let spelt = |it: Self| match unary {
                    Unary::Relu => it.then(Step::Max, number(0)),
                    Unary::Log1p => it.then(Step::Add, number(1)).then(Step::Log, None),
                    _ => it.then(Step::Exp, None).then(Step::Sub, number(1)),
                };
                return Some(elements(inputs[0])?.into_iter().map(spelt).collect());
            }
            Op::Binary(Binary::Add) => Step::Add,
            Op::Binary(Binary::Sub) => Step::Sub,
            Op::Binary(Binary::Mul) => Step::Mul,
            Op::Binary(Binary::Div) => Step::Div,
            Op::Binary(Binary::Pow) => Step::Pow,
            Op::Binary(Binary::Max) => Step::Max,
            Op::Binary(Binary::Min) => Step::Min,
            _ => return None,
        };
        let element = |index| {
            let of = |input: &Tensor| Self::of(input, if input.element_count() == count { index } else { 0 });
            let first = of(inputs[0])?;
            let &[left, right] = inputs else { return Some(first.then(step, None)) };
            let first = if step == Step::Div { first.before_dividing_by(right) } else { first };
            let formula = match (step, of(right)?) {
                (Step::Div, second)
                    if second.degree == 1.0 && count == 1 && matches!(left.0.origin, Origin::Mixed(_)) =>
                {
                    Self::term(TermKind::Total, left).then(step, Some(second))
                }
                // In a batch of one, this ends a loop over the samples.
                (Step::Div, _)
                    if first.degree == 0.0
                        && first.counts[0] == 1
                        && right.plain_number() == Some(1.0)
                        && !first.terms.iter().any(|it| it.is_inverted) =>
                {
                    Self { counts: [1, 0], ..Self::term(TermKind::Averaged, output).at(index) }
                }
                (Step::Div, _) if right.element_count() == 1 => first.over(right),
                // These two powers of a sum have a degree.
                (Step::Pow, _) if right.plain_number() == Some(2.0) => {
                    first.clone().then(Step::Mul, Some(first))
                }
                (Step::Pow, _) if right.plain_number() == Some(0.5) => first.then(Step::Sqrt, None),
                (Step::Mul, _) if first.is_guarded_by(right, 0.0) => first.emptied(),
                (Step::Mul, second) if second.is_guarded_by(left, 0.0) => second.emptied(),
                (Step::Mul, second) => match (first.divisor_for(right), second.divisor_for(left)) {
                    (Some(divisor), _) => first.then(Step::Div, Some(divisor)),
                    (_, Some(divisor)) => second.then(Step::Div, Some(divisor)),
                    _ => first.scaled_by(right).then(step, Some(second.scaled_by(left))),
                },
                // A total that starts at 0.
                (Step::Add, second) if left.plain_number() == Some(0.0) => second,
                (Step::Add | Step::Sub, second) => {
                    let first = first.added(left, &second, step == Step::Sub);
                    let second = second.added(right, &first, false);
                    let is_slight = |it: &Tensor| it.plain_number().is_some_and(|it| it.abs() <= 1.0);
                    // What stands beside a product of sums holds the length too, as in `n * sum(x * y) - sum(x) * sum(y)`.
                    let hides_length = first.degree.max(second.degree) > 1.0
                        && first.degree != second.degree
                        && !(is_slight(left) || is_slight(right));
                    let sum = first.then(step, Some(second));
                    Self { is_inexact: sum.is_inexact || hides_length, ..sum }
                }
                (_, second) => first.then(step, Some(second)),
            };
            Some(formula).filter(|formula| formula.steps.len() <= MAX_STEPS)
        };
        let is_elementwise = inputs.iter().all(|input| [1, count].contains(&input.element_count()));
        is_elementwise.then(|| (0..count).map(element).collect())?
    }
}
