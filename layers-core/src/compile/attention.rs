//! Recognising attention that was written out: a product, scales and masks, a softmax, and another product.

use super::flow::{Rewriter, Step, taken_from};
use crate::device::{Binary, DType, cpu};
use crate::error::Result;
use crate::tensor::{Op, Tensor, op};

/// A fill at or below this hides a key as surely as minus infinity does, unless all are hidden.
const HIDES: f32 = -1e9;
/// What the kernel is given for such a fill.
const REPLACES: f64 = cpu::REPLACES as f64;

/// What is added to the scores, times a factor.
enum Mask {
    Added(Tensor, f64),
    /// The first of the values where the mask holds, and the second elsewhere.
    Chosen(Tensor, [f64; 2]),
}

pub(super) fn recognise(flow: &mut Rewriter, step: &Step) -> Result<Option<Step>> {
    let Some((query, key_columns, masks, scale)) = parts(flow, step) else { return Ok(None) };
    let output = flow.compose(step, || {
        let masks = masks.iter().map(|mask| match mask {
            Mask::Added(mask, 1.0) => Ok(mask.clone()),
            Mask::Added(mask, factor) => mask * *factor,
            Mask::Chosen(mask, [yes, no]) => mask.where_cond(*yes, *no),
        });
        let mask = masks.reduce(|sum, mask| sum? + mask).transpose()?;
        query.attention_as_written(&key_columns.transpose(-2, -1)?, &step.inputs[1], mask, scale)
    })?;
    Ok(Some(taken_from(output, step)))
}

/// The queries, the transposed keys, the masks and the scale of the attention that ends in `step`.
fn parts(flow: &Rewriter, step: &Step) -> Option<(Tensor, Tensor, Vec<Mask>, f64)> {
    let is_product = matches!(step.op()?, Op::Matmul(_)) && step.output.dtype() == DType::F32;
    let softmax = flow.private_maker(step.inputs.first()?).filter(|_| is_product)?;
    let shape = softmax.output.shape();
    let is_over_keys =
        matches!(softmax.op()?, &Op::Softmax(op::Softmax { axis, log: false }) if axis + 1 == shape.ndims());
    let (mut maker, mut masks, mut scale) =
        (flow.private_maker(&softmax.inputs[0]).filter(|_| is_over_keys)?, Vec::new(), 1.0);
    let scores = |tensor: &Tensor| flow.private_maker(tensor).filter(|it| it.output.shape().is(&shape));
    while !matches!(maker.op()?, Op::Matmul(_)) {
        let inner = match (maker.op()?, &maker.inputs[..]) {
            (Op::Binary(Binary::Add), [a, b]) => {
                let (inner, mask) =
                    if scores(a).is_some_and(|it| leads_to_product(flow, it)) { (a, b) } else { (b, a) };
                masks.push(Mask::Added(mask.clone(), scale));
                inner
            }
            (Op::Where(_), [mask, yes, no]) => {
                let (inner, fill) = if yes.is_symbolic() { (yes, number(no)?) } else { (no, number(yes)?) };
                let hidden = match fill {
                    f32::NEG_INFINITY => f64::NEG_INFINITY,
                    ..=HIDES if masks.is_empty() && scale == 1.0 => REPLACES,
                    _ => return None,
                };
                masks.push(Mask::Chosen(
                    mask.clone(),
                    if yes.is_symbolic() { [0.0, hidden] } else { [hidden, 0.0] },
                ));
                inner
            }
            _ => unscaled(maker, &mut scale)?,
        };
        maker = scores(inner)?;
    }
    // A finite fill also undoes the masks before it.
    if masks.len() > 1 && matches!(masks[0], Mask::Chosen(_, values) if values.contains(&REPLACES)) {
        return None;
    }
    let [query, key_columns] = [0, 1].map(|side| {
        let given = &maker.inputs[side];
        flow.private_maker(given).and_then(|it| unscaled(it, &mut scale)).unwrap_or(given).clone()
    });
    let has_features = query.shape().last()?.get_static().is_some_and(|it| it > 0);
    (has_features && (scale as f32).is_normal()).then_some((query, key_columns, masks, scale))
}

/// Whether `step` looks like scores, and not like a mask.
fn leads_to_product(flow: &Rewriter, step: &Step) -> bool {
    let (mut open, mut budget) = (vec![step], 0..16);
    while let Some(step) = open.pop().filter(|_| budget.next().is_some()) {
        match step.op() {
            Some(Op::Matmul(_)) => return true,
            Some(Op::Binary(_) | Op::Where(_)) => {
                open.extend(step.inputs.iter().filter_map(|it| flow.private_maker(it)))
            }
            _ => {}
        }
    }
    false
}

/// If `step` scales a tensor by a positive number, that tensor. The number then joins `scale`.
fn unscaled<'a>(step: &'a Step, scale: &mut f64) -> Option<&'a Tensor> {
    let (inner, factor) = match (step.op()?, &step.inputs[..]) {
        (Op::Binary(Binary::Mul), [factor, inner]) if !factor.is_symbolic() => {
            (inner, f64::from(number(factor)?))
        }
        (Op::Binary(Binary::Mul), [inner, factor]) => (inner, number(factor)?.into()),
        (Op::Binary(Binary::Div), [inner, divisor]) => (inner, f64::from(number(divisor)?).recip()),
        _ => return None,
    };
    (factor > 0.0 && inner.shape().is(&step.output.shape())).then(|| {
        *scale *= factor;
        inner
    })
}

fn number(tensor: &Tensor) -> Option<f32> {
    Some(tensor).filter(|it| !it.is_symbolic())?.item().ok()
}
