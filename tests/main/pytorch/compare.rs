//! Comparing a case with what PyTorch computed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use layers_core::prelude::*;

use super::case::{Case, Model};
use super::fixture::{Record, records};
use crate::common::device;

fn holds(dtype: DType) -> bool {
    match Tensor::scalar(0_f32).to_dtype(dtype).and_then(|it| it.to_device(device())) {
        Err(error) if error.kind() != layers_core::ErrorKind::DType => panic!("{error}"),
        outcome => outcome.is_ok(),
    }
}

/// Checks every record of `topic`: in each float type, on strided inputs, and without data.
pub fn check(topic: &str, cases: &[Case]) {
    let mut failures = Vec::new();
    for (name, case, record) in &records(topic, cases) {
        let mut attempt = |how: &str, run: &dyn Fn() -> Result<()>| {
            let outcome =
                catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Error::other("panicked")));
            outcome.map_err(|error| failures.push(format!("{name} ({how}): {error}"))).is_ok()
        };
        attempt("symbolic", &|| shapes(case, record));
        attempt("onnx", &|| super::export::export(&format!("{topic}.{name}"), case, record));
        attempt("zeros", &|| zeros_fail(record));
        if !record.inputs.iter().chain(&record.outputs).all(|it| holds(record.dtype_of(it, DType::F32))) {
            println!("{name} is left out: {} lacks one of its dtypes", device());
            continue;
        }
        if !attempt("f32", &|| numbers(case, record, DType::F32, false)) {
            continue;
        }
        attempt("strided", &|| numbers(case, record, DType::F32, true));
        if record.suits_any_float() {
            for dtype in [DType::F64, DType::F16, DType::BF16].into_iter().filter(|&it| holds(it)) {
                attempt(&dtype.to_string(), &|| numbers(case, record, dtype, false));
            }
        }
    }
    assert!(failures.is_empty(), "{} checks failed:\n{}", failures.len(), failures.join("\n"));
}

/// Checks the comparison itself: zeros must not pass for any result that is not zero.
fn zeros_fail(record: &Record) -> Result<()> {
    let largest = largest(record.results())?;
    for theirs in record.results() {
        // A bound of its own, so that a fault in `scale` cannot excuse a result.
        if values(theirs)?.iter().all(|it| it.abs() < 1e-12) {
            continue;
        }
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16].map(|it| record.dtype_of(theirs, it)) {
            if close_beside(&theirs.zeros_like()?.to_dtype(dtype)?, theirs, dtype, largest).is_ok() {
                return Err(Error::other(format!("zeros of {dtype} pass for {:?}", values(theirs)?)));
            }
        }
    }
    Ok(())
}

fn shapes(case: &Case, record: &Record) -> Result<()> {
    let (inputs, mut bindings) = case.symbolic_inputs(record)?;
    let outputs = case.model(record)?.call(&inputs)?;
    for (ours, theirs) in outputs.iter().zip(&record.outputs).filter(|_| case.is_sized_by_data) {
        if let Some(&count) = ours.shape().first().filter(|it| it.get_dynamic(&bindings).is_err()) {
            bindings = bindings.with(count, theirs.sizes()?[0])?;
        }
    }
    let ours = outputs
        .iter()
        .map(|y| Ok((y.shape().get_dynamic(&bindings)?, y.dtype())))
        .collect::<Result<Vec<_>>>()?;
    let theirs = record
        .outputs
        .iter()
        .map(|y| Ok((y.sizes()?, record.dtype_of(y, DType::F32))))
        .collect::<Result<Vec<_>>>()?;
    if ours == theirs {
        Ok(())
    } else {
        Err(Error::other(format!("{outputs:?} is {ours:?}, not {theirs:?}")))
    }
}

/// Runs the case with `dtype` in place of `f32`, once for each order of derivative, from none to two.
fn numbers(case: &Case, record: &Record, dtype: DType, strided: bool) -> Result<()> {
    let convert = |x: &Tensor| x.to_dtype(if x.dtype() == DType::F32 { dtype } else { x.dtype() });
    let largest = largest(record.results())?;
    let compare = |what: &str, ours: Option<&Tensor>, theirs: &Tensor| {
        let ours = ours.ok_or_else(|| Error::other("is missing"));
        ours.and_then(|ours| close_beside(ours, theirs, record.dtype_of(theirs, dtype), largest))
            .map_err(|error| error.context(what))
    };
    let compare_outputs = |outputs: &[Tensor]| {
        assert_eq!(outputs.len(), record.outputs.len(), "the number of outputs");
        (record.outputs.iter().enumerate())
            .try_for_each(|(i, theirs)| compare(&format!("output {i}"), outputs.get(i), theirs))
    };
    let build = || -> Result<_> {
        let mut model = case.model(record)?;
        model.set_dtype(dtype)?;
        model.set_device(device())?;
        Ok(model)
    };
    let arrange = |x: Tensor| if strided { scrambled(&x) } else { Ok(x) };

    let inputs = record.inputs.iter().map(|x| convert(x)?.to_device(device())).collect::<Result<Vec<_>>>()?;
    let model = build()?;
    compare_outputs(&model.call(&inputs.iter().cloned().map(arrange).collect::<Result<_>>()?)?)?;
    for (name, theirs) in &record.buffers {
        compare(name, Some(&model.named_buffers()[&format!("cell.{name}")].tensor()?), theirs)?;
    }
    if record.gradients.is_empty() {
        return Ok(());
    }

    let differentiate = |loss: &dyn Fn(&Model, &Vec<Tensor>) -> Result<Tensor>| {
        let leaves: Vec<Option<Param>> = inputs.iter().map(|x| Param::from_tensor(x).ok()).collect();
        let input = |(leaf, x): (&Option<Param>, &Tensor)| {
            arrange(leaf.as_ref().map_or_else(|| Ok(x.clone()), Param::tensor)?)
        };
        (leaves, build()?).value_and_grad_allow_unused(|(leaves, model)| {
            loss(model, &leaves.iter().zip(&inputs).map(input).collect::<Result<_>>()?)
        })
    };
    let (_, gradients) = differentiate(&|model, inputs| {
        let outputs = model.call(inputs)?;
        compare_outputs(&outputs)?;
        sum_of_floats(&outputs, |i, y| y * cotangent(y, i)?)
    })?;
    for (path, theirs) in &record.gradients {
        compare(&format!("the gradient of {path}"), gradients.get(path), theirs)?;
    }
    if record.second_gradients.is_empty() || !matches!(dtype, DType::F32 | DType::F64) {
        return Ok(());
    }

    let (_, gradients) = differentiate(&|model, inputs| {
        let slopes = grad(inputs, |x| sum_of_floats(&model.call(x)?, |i, y| y.square()? * cotangent(y, i)?))?;
        sum_of_floats(&slopes, |_, slope| slope.square())
    })?;
    for (path, theirs) in &record.second_gradients {
        // Whether a derivative that vanishes is left out or is zeros depends on how the first one is written.
        let zeros = theirs.zeros_like()?.to_dtype(dtype)?;
        compare(&format!("the second gradient of {path}"), gradients.get(path).or(Some(&zeros)), theirs)?;
    }
    Ok(())
}

/// The sum of all that `term` makes of each tensor of floats and its position.
fn sum_of_floats(tensors: &[Tensor], term: impl Fn(usize, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let mut floats = tensors.iter().enumerate().filter(|(_, it)| it.dtype().is_float());
    floats.try_fold(Tensor::scalar(0_f32), |sum, (i, it)| sum + term(i, it)?.sum(..)?)
}

/// The same values, stored at an offset, with gaps, and with the axes in reverse order.
fn scrambled(x: &Tensor) -> Result<Tensor> {
    let reversed: Vec<isize> = (0..x.ndims() as isize).rev().collect();
    let turned = x.permute(reversed.clone())?;
    // On a GPU, a step through floats also parts integers from their copy on the CPU.
    let turned =
        turned.ones_like()?.to_dtype(DType::F32)?.gt(0)?.where_cond(&turned, &turned.zeros_like()?)?;
    Tensor::stack(&[turned.ones_like()?, turned], -1)?.select(-1, 1)?.permute(reversed)
}

/// What the output at `position` is multiplied by in the loss, as in the generator.
fn cotangent(output: &Tensor, position: usize) -> Result<Tensor> {
    let value = |i: usize| (((i * 7 + position * 3) % 16) as f32 - 6.5) / 8.0;
    Tensor::from_vec((0..output.numel().size()?).map(value).collect(), output.shape())?
        .to_dtype(output.dtype())?
        .to_device(output.device())
}

pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec()
}

/// The largest finite magnitude in the tensors of floats.
pub fn largest<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<f64> {
    tensors.into_iter().filter(|it| it.dtype().is_float()).try_fold(0.0, |most, tensor| {
        Ok(values(tensor)?.into_iter().filter(|it| it.is_finite()).fold(most, |most, it| it.abs().max(most)))
    })
}

/// What an error in `expected` is relative to: its largest element.
///
/// A result that is zero but for the rounding of `f64` has no size of its own. Its error comes from the terms that
/// cancelled, so it takes `beside`, the [`largest`] of the results that were computed with it.
pub fn scale(expected: &Tensor, beside: f64) -> Result<f64> {
    let own = largest([expected])?;
    Ok(if own <= 64.0 * f64::EPSILON * beside { beside } else { own })
}

/// [`close_beside`] for a result on its own.
#[cfg(any(feature = "wgpu", feature = "cuda"))]
pub fn close(ours: &Tensor, theirs: &Tensor, dtype: DType) -> Result<()> {
    close_beside(ours, theirs, dtype, 0.0)
}

/// Fails unless `ours` has `dtype` and is within that type's rounding of `theirs`, relative to its [`scale`].
fn close_beside(ours: &Tensor, theirs: &Tensor, dtype: DType, beside: f64) -> Result<()> {
    if ours.shape() != theirs.shape() || ours.dtype() != dtype {
        return Err(Error::other(format!("{ours:?} is not {} {dtype}", theirs.shape())));
    }
    let tolerance = match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 1e-2,
        DType::BF16 => 8e-2,
        _ => 0.0,
    };
    if dtype == DType::I64 {
        // An `f64` does not hold every `i64`.
        let read = |it: &Tensor| it.to_device(Device::Cpu)?.to_vec::<i64>();
        return all_agree(&read(ours)?, &read(theirs)?, |a, b| a == b);
    }
    let allowed = tolerance * scale(theirs, beside)?;
    let agree = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= allowed;
    all_agree(&values(ours)?, &values(theirs)?, agree)
}

fn all_agree<T: Copy + std::fmt::Debug>(
    ours: &[T],
    theirs: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Result<()> {
    match ours.iter().zip(theirs).enumerate().find(|&(_, (&a, &b))| !agree(a, b)) {
        Some((at, (a, b))) => Err(Error::other(format!("element {at} is {a:?}, but PyTorch's is {b:?}"))),
        None => Ok(()),
    }
}
