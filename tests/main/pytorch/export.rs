//! Compiling a case and exporting it to ONNX, to be run on its own inputs and on larger ones.

use std::collections::BTreeSet;

use layers_core::prelude::*;

use super::case::{Case, Model};
use super::fixture::Record;
use crate::onnx_support::export_with_runs;

pub fn export(name: &str, case: &Case, record: &Record) -> Result<()> {
    let (mut model, (symbolic, _)) = (case.model(record)?, case.symbolic_inputs(record)?);
    model.eval();
    // ONNX does not say what the largest of a NaN and a number is.
    let inputs =
        record.inputs.iter().map(|x| x.eq(x)?.where_cond(x, x.zeros_like()?)).collect::<Result<Vec<_>>>()?;
    let mut runs = vec![inputs.clone()];
    runs.extend(larger(&model, &symbolic, &inputs)?);
    export_with_runs(&name.replace(['"', ' '], ""), &model, &symbolic, &runs, &OnnxOptions::new())
}

/// The inputs with as many unknown axes grown as the model allows. Axes of one size grow together, since
/// they may have to stay equal. If that allows none, each is tried alone.
fn larger(model: &Model, symbolic: &Vec<Tensor>, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
    let mut unknown = Vec::new();
    for (input, (stand_in, real)) in symbolic.iter().zip(inputs).enumerate() {
        let axes = (0..).zip(
            stand_in.shape().iter().zip(real.sizes()?).map(|(dim, size)| (*dim, size)).collect::<Vec<_>>(),
        );
        unknown.extend(
            axes.filter(|(_, (dim, _))| dim.get_static().is_none())
                .map(|(axis, (_, size))| (size, input, axis)),
        );
    }
    let summary = model.summary(symbolic)?;
    let fits = |inputs: &Vec<Tensor>| -> Result<bool> {
        let mut bindings = Bindings::new();
        for (stand_in, real) in symbolic.iter().zip(inputs) {
            bindings = bindings.merge(&stand_in.shape().bind(&real.sizes()?)?)?;
        }
        let holds = summary.conditions().all(|(_, condition)| condition.holds(&bindings).unwrap_or(false));
        Ok(holds && model.call(inputs).is_ok())
    };
    let sizes: BTreeSet<usize> = unknown.iter().map(|axis| axis.0).collect();
    let together =
        sizes.into_iter().map(|size| unknown.iter().filter(|axis| axis.0 == size).collect::<Vec<_>>());
    let mut grown: Option<Vec<Tensor>> = None;
    for group in together.chain(unknown.iter().map(|axis| vec![axis])) {
        for new_size in [group[0].0 + 3, group[0].0 * 2] {
            let mut candidate = grown.clone().unwrap_or_else(|| inputs.to_vec());
            if group
                .iter()
                .any(|&&(size, input, axis)| candidate[input].dim(axis).is_ok_and(|dim| dim != size))
            {
                break;
            }
            for &&(_, input, axis) in &group {
                candidate[input] = repeated(&candidate[input], axis, new_size)?;
            }
            if new_size > 0 && fits(&candidate)? {
                grown = Some(candidate);
            }
        }
    }
    Ok(grown)
}

/// Repeating elements in place keeps labels, indices and probabilities valid, and a sorted axis sorted.
fn repeated(x: &Tensor, axis: isize, size: usize) -> Result<Tensor> {
    let mut sizes = x.sizes()?;
    match std::mem::replace(&mut sizes[axis as usize], size) {
        0 => x.new_full(&sizes[..], 1.0),
        old => x.index_select(
            axis,
            &Tensor::from_vec((0..size).map(|at| (at * old / size) as i64).collect(), [size])?,
        ),
    }
}
