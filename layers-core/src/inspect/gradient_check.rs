//! Checking gradients against central differences.

use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::module::copy::Copier;
use crate::module::walk::weights;
use crate::module::{Forward, Module, Param, modes};
use crate::tensor::{self, RandomStream, Tensor, Tensors, draw_seed, seed};

const STEP: f64 = 1e-6;
const MOST_ELEMENTS: usize = 24;

/// The cell in `f64`, and a parameter for each float tensor of the input.
type Subject<In, Out> = (Box<dyn Forward<In, Out>>, Vec<Param>);

pub(super) fn check<In: Tensors, Out: Tensors>(
    cell: &(impl Forward<In, Out> + ?Sized),
    input: &In,
) -> Result<()> {
    // Not every GPU has `f64`.
    let input = &input.to_device(Device::Cpu)?;
    let floats = tensor::list(input).into_iter().filter(|tensor| tensor.dtype().is_float());
    let inputs = floats.map(|tensor| Param::from_tensor(&tensor)).collect::<Result<_>>()?;
    let mut subject: Subject<In, Out> = (cell.copy_as_forward(&mut Copier::new(true)), inputs);
    modes::settle(&subject);
    // A spectral norm's gradient takes its vectors for constants, which they are only in evaluation.
    subject.named_parameters().values().for_each(|it| it.rest_norm());
    subject.set_device(Device::Cpu)?;
    subject.set_dtype(DType::F64)?;
    // Filled now, or each copy would fill its own.
    subject.state_dict()?;

    const LISTED: usize = 12;
    let (noise, afterwards) = (draw_seed(), draw_seed());
    let misfits = misfits(&subject, input, noise);
    seed(afterwards);
    let misfits = misfits
        .map_err(|error| error.context("checking gradients, on a copy of the model and input in f64"))?;
    ensure!(
        misfits.is_empty(),
        Gradient,
        "gradients differ from finite differences ({}):\n  {}",
        misfits.len(),
        misfits[..misfits.len().min(LISTED)].join("\n  ")
    );
    Ok(())
}

fn misfits<In: Tensors, Out: Tensors>(
    subject: &Subject<In, Out>,
    input: &In,
    noise: u64,
) -> Result<Vec<String>> {
    // Every evaluation starts from the same buffers and draws the same random numbers.
    let fresh = || {
        seed(noise);
        subject.duplicate()
    };
    // Each output is checked by itself, or a large one would hide a small one's fault. Each element has a random weight,
    // since a plain sum would be constant after a softmax or a norm.
    let (at_start, draws) = (outputs(&fresh(), input)?, RandomStream::at((noise, 1)));
    let shares = at_start.iter().map(|it| draws.randn(it.shape())?.like(it)).collect::<Result<Vec<_>>>()?;
    let (mut gradients, mut sizes) = (Vec::new(), Vec::new());
    for (index, output) in at_start.iter().enumerate() {
        let loss = |subject: &Subject<In, Out>| (&outputs(subject, input)?[index] * &shares[index])?.sum(..);
        gradients.push(fresh().value_and_grad_allow_unused(loss)?.1);
        sizes.push((output * &shares[index])?.abs()?.sum(..)?.item::<f64>()?);
    }
    // Differences are only as exact as the size of what is summed allows. An output may be small by cancelling, too.
    let least = if sizes.len() > 1 { (1e-10 * sizes.iter().sum::<f64>()).max(1e-8) } else { 0.0 };
    let floor = |index: usize| (1e-6 * sizes[index]).max(least).min(1e-5);

    let (mut misfits, mut checked) = (Vec::new(), 0);
    for (position, weight) in weights(subject).iter().enumerate() {
        let count = weight.slot.numel();
        if !weight.is_param || weight.is_alias || weight.slot.is_frozen() || count == 0 {
            continue;
        }
        checked += 1;
        let values = weight.slot.values()?;
        let moved = |direction: &Tensor, step: f64| {
            let subject = fresh();
            weights(&subject)[position].slot.set(&(&values + (direction * step)?)?)?;
            outputs(&subject, input)
        };
        let tried = count.min(MOST_ELEMENTS);
        'elements: for element in (0..tried).map(|i| Some(i * (count - 1) / (tried - 1).max(1))).chain([None])
        {
            let direction = match element {
                Some(element) => Tensor::arange(count)?.eq(element)?.reshape(values.shape())?,
                None => (RandomStream::at((noise, 0)).randn(values.shape())? / (count as f64).sqrt())?,
            };
            let direction = direction.to_dtype(DType::F64)?;
            let ends = moved(&direction, STEP)?.into_iter().zip(moved(&direction, -STEP)?);
            for (index, ((ahead, behind), gradients)) in ends.zip(&gradients).enumerate() {
                ensure!(
                    [&ahead, &behind].iter().all(|it| it.shape() == shares[index].shape()),
                    Gradient,
                    "the shape of an output changes with {}; give another input",
                    name(&weight.path)
                );
                let (expected, rounding) = slope(&ahead, &behind, &shares[index])?;
                let found = gradients
                    .get(&weight.path)
                    .map_or(Ok(0.0), |gradient| (gradient * &direction)?.sum(..)?.item::<f64>())?;
                let agrees = (found - expected).abs() <= floor(index) + rounding + 1e-3 * expected.abs();
                if !agrees {
                    let place = element.map_or_else(
                        || "along a random direction".to_owned(),
                        |it| format!("at element {it}"),
                    );
                    let output =
                        if shares.len() > 1 { format!(", for float output {index}") } else { String::new() };
                    misfits.push(format!(
                        "{}, {place}{output}: {found:.6e} by the backward pass, {expected:.6e} by differences",
                        name(&weight.path)
                    ));
                    break 'elements;
                }
            }
        }
    }
    ensure!(
        checked > 0,
        Gradient,
        "there is no gradient to check: no input is a float and no parameter is trainable"
    );
    Ok(misfits)
}

/// The central difference of an output's sum, weighted by `shares`, and how far rounding may have moved that.
fn slope(ahead: &Tensor, behind: &Tensor, shares: &Tensor) -> Result<(f64, f64)> {
    // A masked element may be infinite at both ends.
    let is_still = ahead.eq(behind)?;
    let change = ((ahead - behind)?.masked_fill(&is_still, 0)? * shares)?.sum(..)?.item::<f64>()?;
    let moving = (ahead.masked_fill(&is_still, 0)? * shares)?.norm(..)?.item::<f64>()?;
    Ok((change / (2.0 * STEP), 4.0 * f64::EPSILON * moving / STEP))
}

/// What the user calls the weight at a path in a [`Subject`].
fn name(path: &str) -> String {
    match path.split_once('.') {
        Some(("1", position)) => format!("input {position}"),
        other => format!("`{}`", other.map_or("", |(_, inside)| inside)),
    }
}

/// Those that are floats.
fn outputs<In: Tensors, Out: Tensors>((cell, inputs): &Subject<In, Out>, input: &In) -> Result<Vec<Tensor>> {
    let mut floats = inputs.iter().map(Param::tensor).collect::<Result<Vec<_>>>()?.into_iter();
    let input = input.map_tensors(&mut |given| {
        given.dtype().is_float().then(|| floats.next()).flatten().unwrap_or_else(|| given.clone())
    });
    let mut outputs = tensor::list(&cell.call(&input)?);
    outputs.retain(|output| output.dtype().is_float());
    ensure!(!outputs.is_empty(), Gradient, "there is no gradient to check: no output is a float");
    Ok(outputs)
}
