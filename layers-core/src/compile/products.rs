//! Linear layers and convolutions, and all that can be done in their weights or as they store their results.

use std::collections::HashMap;

use super::flow::{Flow, Product, Rewriter, Step, Work, id, recorded, taken_from};
use crate::device::{Binary, DType};
use crate::error::Result;
use crate::shape::{Dim, Shape};
use crate::tensor::{Op, Tensor, fresh_id, op};

impl Step {
    fn product(&self) -> Option<&Product> {
        if let Work::Product(product) = &self.work { Some(product) } else { None }
    }

    /// Whether this is a product with nothing after its bias.
    fn is_affine(&self) -> bool {
        self.product().is_some_and(|it| it.activation.is_none()) && self.inputs.len() == 3
    }

    /// A product's axis of output channels.
    fn channel_axis(&self) -> usize {
        if self.product().is_some_and(|it| it.conv.is_some()) { 1 } else { self.output.ndims() - 1 }
    }

    /// This step with the work of `next` too, which it gets by `inputs`.
    fn absorbing(&self, next: &Self, inputs: Vec<Tensor>) -> Self {
        Self {
            names: [&self.names[..], &next.names].concat(),
            inputs,
            output: next.output.clone(),
            ..self.clone()
        }
    }
}

/// Finds the products with constant weights, and folds into those what scales or shifts each channel.
pub(super) fn fold(flow: &mut Rewriter, step: &Step) -> Result<Option<Step>> {
    match (step.op(), &step.inputs[..]) {
        _ if step.output.dtype() != DType::F32 => Ok(None),
        (Some(Op::Linear(_) | Op::Conv(_) | Op::Matmul(_)), _) => with_constant_weight(flow, step),
        (Some(op @ Op::BatchNorm(_)), [x, rest @ ..])
            if rest.len() == 4
                && rest.iter().all(|it| flow.constants.has(it))
                && flow.private_maker(x).is_some_and(Step::is_affine) =>
        {
            let (inputs, result) = (Vec::from_iter(&step.inputs), (x.shape(), x.dtype()));
            let (_, mut parts) = recorded(step, || Tensor::decompose(step.names[0], op, &inputs, result))?;
            parts.iter_mut().for_each(|part| part.names.clear());
            let last = Step {
                output: step.output.clone(),
                names: step.names.clone(),
                ..parts.pop().expect("it has steps")
            };
            for part in parts {
                let folded = fold(flow, &part)?;
                flow.add(folded.unwrap_or(part));
            }
            Ok(Some(fold(flow, &last)?.unwrap_or(last)))
        }
        (Some(&Op::Binary(op @ (Binary::Add | Binary::Mul))), [a, b]) if flow.constants.has(a) => {
            per_channel(flow, step, op, [b, a])
        }
        (Some(&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div))), [a, b]) => {
            per_channel(flow, step, op, [a, b])
        }
        _ => Ok(None),
    }
}

fn with_constant_weight(flow: &mut Rewriter, step: &Step) -> Result<Option<Step>> {
    let (x, given, bias) = (&step.inputs[0], &step.inputs[1], step.inputs.get(2));
    let is_matmul = matches!(step.op(), Some(Op::Matmul(_)));
    let conv = if let Some(Op::Conv(op::Conv(options))) = step.op() { Some(options.clone()) } else { None };
    // The kernels write padding out. And with less of it than a window is wide, an empty image has no result.
    let has_modest_padding = conv.iter().all(|it| {
        let reach = |axis: usize| {
            given.shape()[axis + 2].get_static().unwrap_or(1).saturating_sub(1) * it.dilation[axis]
        };
        it.padding.iter().enumerate().all(|(axis, padding)| padding.0 <= reach(axis).min(64))
    });
    let is_constant = step.inputs[1..].iter().all(|it| flow.constants.has(it));
    let stays_compact =
        matches!(step.op(), Some(Op::Linear(_))) && flow.constants.compact.contains(&id(given));
    if !is_constant
        || stays_compact
        || !has_modest_padding
        || given.numel().is(0)
        || (is_matmul && given.ndims() != 2)
    {
        return Ok(None);
    }
    let weight = flow.compose(step, || if is_matmul { given.t() } else { Ok(given.clone()) })?;
    if flow.constants.shared.contains(&id(given)) {
        flow.constants.shared.insert(id(&weight));
    }
    let bias = flow.compose(step, || bias.cloned().map_or_else(|| Tensor::zeros([weight.shape()[0]]), Ok))?;
    let work = Work::Product(Product { conv, activation: None });
    Ok(Some(Step { work, inputs: vec![x.clone(), weight, bias], ..step.clone() }))
}

fn per_channel(
    flow: &mut Rewriter,
    step: &Step,
    op: Binary,
    [y, number]: [&Tensor; 2],
) -> Result<Option<Step>> {
    let Some(maker) =
        flow.private_maker(y).filter(|it| it.is_affine() && flow.constants.has(number)).cloned()
    else {
        return Ok(None);
    };
    let (x, weight, bias) = (&maker.inputs[0], &maker.inputs[1], &maker.inputs[2]);
    let after = y.ndims() - 1 - maker.channel_axis();
    let is_per_channel =
        number.shape().iter().rev().enumerate().all(|(back, size)| back == after || size.is(1));
    // A weight that is used again would be kept twice.
    let can_scale = flow.constants.may_scale && !flow.constants.shared.contains(&id(weight));
    let scales = matches!(op, Binary::Mul | Binary::Div);
    if !is_per_channel || !step.output.shape().is(&y.shape()) || (scales && !can_scale) {
        return Ok(None);
    }
    let apply = |to: &Tensor| {
        let column = number.reshape(Shape::from(vec![1; to.ndims()]).with(0, number.numel()))?;
        Tensor::run("a plan", op, &[to, &column], (to.shape(), to.dtype()))
    };
    let weight = flow.compose(step, || if scales { apply(weight) } else { Ok(weight.clone()) })?;
    let bias = flow.compose(step, || apply(bias))?;
    Ok(Some(maker.absorbing(step, vec![x.clone(), weight, bias])))
}

/// Makes the linear layers that read one tensor into one, whose result they each take a slice of.
pub(super) fn merge_siblings(flow: &mut Flow) -> Result<()> {
    let mut families: HashMap<u64, Vec<Step>> = HashMap::new();
    for step in
        flow.steps.iter().filter(|it| it.is_affine() && it.product().is_some_and(|it| it.conv.is_none()))
    {
        let family = families.entry(id(&step.inputs[0])).or_default();
        if !family.iter().any(|it| id(&it.inputs[1]) == id(&step.inputs[1])) {
            family.push(step.clone());
        }
    }
    let mut slices: HashMap<u64, (Tensor, Dim)> = HashMap::new();
    flow.rewrite(&mut |flow, step| {
        let family = step.inputs.first().and_then(|x| families.get(&id(x)));
        let axis = step.output.ndims().saturating_sub(1);
        if let Some(family) = family.filter(|it| it.len() > 1 && it[0].output.is(&step.output)) {
            let joined =
                |input: usize| Tensor::cat(&Vec::from_iter(family.iter().map(|it| &it.inputs[input])), 0);
            let (weight, bias) = flow.compose(step, || Ok((joined(1)?, joined(2)?)))?;
            let shape = step.output.shape().with(axis, bias.numel());
            let all = Tensor::from_symbol(fresh_id(), shape, DType::F32, step.output.device());
            family.iter().fold(Dim::from(0), |start, member| {
                slices.insert(id(&member.output), (all.clone(), start));
                start + member.inputs[2].numel()
            });
            let (names, inputs) = (
                family.iter().flat_map(|it| it.names.clone()).collect(),
                vec![step.inputs[0].clone(), weight, bias],
            );
            flow.add(Step { names, inputs, output: all, ..step.clone() });
        }
        Ok(slices.remove(&id(&step.output)).map(|(all, start)| Step {
            work: Work::Op(op::Slice { axis, start, step: 1 }.into()),
            inputs: vec![all],
            ..step.clone()
        }))
    })
}

/// Joining all the slices of a tensor in order gives that tensor.
pub(super) fn rejoin(flow: &mut Rewriter, step: &Step) -> Result<Option<Step>> {
    let Some(&Op::Cat(op::Cat { axis })) = step.op() else { return Ok(None) };
    let Some(whole) = flow.maker(&step.inputs[0]).and_then(|it| it.inputs.first()) else { return Ok(None) };
    let end = step.inputs.iter().try_fold(Dim::from(0), |end, part| {
        let maker = flow.maker(part)?;
        let is_next =
            matches!(maker.op()?, Op::Slice(it) if it.axis == axis && it.start.is(end) && it.step == 1);
        (is_next && maker.inputs[0].symbol() == whole.symbol()).then(|| end + part.shape()[axis])
    });
    let is_whole = whole.is_symbolic() && end.is_some_and(|end| end.is(whole.shape()[axis]));
    Ok(is_whole.then(|| taken_from(whole.clone(), step)))
}

/// Has a product add the residual and apply the activation that follow it.
pub(super) fn finish(flow: &mut Rewriter, step: &Step) -> Result<Option<Step>> {
    let activation = match step.op() {
        Some(Op::Unary(op)) => op.activation(),
        Some(Op::Curve(curve)) => Some(curve.activation()),
        Some(Op::Binary(Binary::Add)) => {
            let absorb = |[y, other]: [&Tensor; 2]| {
                let maker =
                    flow.private_maker(y).filter(|it| it.is_affine() && other.shape().is(&y.shape()))?;
                Some(maker.absorbing(step, maker.inputs.iter().chain([other]).cloned().collect()))
            };
            return Ok(absorb([&step.inputs[0], &step.inputs[1]])
                .or_else(|| absorb([&step.inputs[1], &step.inputs[0]])));
        }
        _ => None,
    };
    Ok(activation.and_then(|_| {
        let maker = flow.private_maker(&step.inputs[0])?;
        let product = maker.product().filter(|it| it.activation.is_none())?;
        let work = Work::Product(Product { activation, ..product.clone() });
        Some(Step { work, ..maker.absorbing(step, maker.inputs.clone()) })
    }))
}
