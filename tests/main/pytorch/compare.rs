//! Comparing a case with what PyTorch computed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use layers_core::prelude::*;

use super::case::Case;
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
        if !record.inputs.iter().chain(&record.outputs).all(|it| holds(it.dtype())) {
            println!("{name} is left out: {} lacks one of its dtypes", device());
            continue;
        }
        if !attempt("f32", &|| numbers(case, record, DType::F32, false)) {
            continue;
        }
        attempt("strided", &|| numbers(case, record, DType::F32, true));
        let floats: Vec<DType> = record
            .inputs
            .iter()
            .chain(record.weights.values())
            .map(Tensor::dtype)
            .filter(|it| it.is_float())
            .collect();
        if !floats.is_empty() && floats.iter().all(|&dtype| dtype == DType::F32) {
            for dtype in [DType::F64, DType::F16, DType::BF16].into_iter().filter(|&it| holds(it)) {
                attempt(&dtype.to_string(), &|| numbers(case, record, dtype, false));
            }
        }
    }
    assert!(failures.is_empty(), "{} checks failed:\n{}", failures.len(), failures.join("\n"));
}

fn shapes(case: &Case, record: &Record) -> Result<()> {
    let (inputs, bindings) = case.symbolic_inputs(record)?;
    let outputs = case.model(record)?.call(&inputs)?;
    let ours = outputs
        .iter()
        .map(|y| Ok((y.shape().get_dynamic(&bindings)?, y.dtype())))
        .collect::<Result<Vec<_>>>()?;
    let theirs = record.outputs.iter().map(|y| Ok((y.sizes()?, y.dtype()))).collect::<Result<Vec<_>>>()?;
    if ours == theirs {
        Ok(())
    } else {
        Err(Error::other(format!("{outputs:?} is {ours:?}, not {theirs:?}")))
    }
}

/// Runs the case with `dtype` in place of `f32`, once recording gradients and once not.
fn numbers(case: &Case, record: &Record, dtype: DType, strided: bool) -> Result<()> {
    let convert = |x: &Tensor| x.to_dtype(if x.dtype() == DType::F32 { dtype } else { x.dtype() });
    let compare = |what: &str, ours: Option<&Tensor>, theirs: &Tensor| {
        let ours = ours.ok_or_else(|| Error::other("is missing"));
        ours.and_then(|ours| close(ours, theirs, convert(theirs)?.dtype()))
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
    if record.input_gradients.is_empty() && record.weight_gradients.is_empty() {
        return Ok(());
    }

    let leaves: Vec<Option<Param>> = inputs.iter().map(|x| Param::from_tensor(x).ok()).collect();
    let (_, gradients) = (leaves, build()?).value_and_grad_allow_unused(|(leaves, model)| {
        let input = |(leaf, x): (&Option<Param>, &Tensor)| {
            arrange(leaf.as_ref().map_or_else(|| Ok(x.clone()), Param::tensor)?)
        };
        let outputs = model.call(&leaves.iter().zip(&inputs).map(input).collect::<Result<_>>()?)?;
        compare_outputs(&outputs)?;
        let mut floats = outputs.iter().enumerate().filter(|(_, y)| y.dtype().is_float());
        floats.try_fold(Tensor::scalar(0_f32), |loss, (i, y)| loss + (y * cotangent(y, i)?)?.sum(..)?)
    })?;
    for (prefix, expected) in [("0.", &record.input_gradients), ("1.cell.", &record.weight_gradients)] {
        for (name, theirs) in expected {
            compare(&format!("the gradient of {name}"), gradients.get(&format!("{prefix}{name}")), theirs)?;
        }
    }
    Ok(())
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

/// Fails unless `ours` has `dtype` and is within that type's rounding of `theirs`, relative to its largest element.
pub fn close(ours: &Tensor, theirs: &Tensor, dtype: DType) -> Result<()> {
    if ours.shape() != theirs.shape() || ours.dtype() != dtype {
        return Err(Error::other(format!("{ours:?} is not {} {dtype}", theirs.shape())));
    }
    let tolerance = match dtype {
        DType::F32 | DType::F64 => 1e-5,
        DType::F16 => 1e-2,
        DType::BF16 => 8e-2,
        _ => 0.0,
    };
    let read = |it: &Tensor| it.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>();
    let (ours, theirs) = (read(ours)?, read(theirs)?);
    let scale = theirs.iter().filter(|it| it.is_finite()).fold(1.0, |largest, it| it.abs().max(largest));
    let agree = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * scale;
    match ours.iter().zip(&theirs).position(|(&a, &b)| !agree(a, b)) {
        Some(at) => {
            Err(Error::other(format!("element {at} is {}, but PyTorch's is {}", ours[at], theirs[at])))
        }
        None => Ok(()),
    }
}
