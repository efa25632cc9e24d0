//! Drawn `einsum!` patterns against the sum that defines them.

use layers_core::__private::{Pattern, Term};
use layers_core::prelude::*;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::common::as_f64;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// A macro takes only a literal, so this makes the call that it would expand to.
fn einsum(inputs: &[Vec<usize>], output: &[usize], tensors: &[Tensor]) -> Result<Tensor> {
    let terms = |axes: &[usize]| &*Vec::from_iter(axes.iter().map(|&axis| Term::Axis(axis))).leak();
    let inputs = Vec::from_iter(inputs.iter().map(|axes| terms(axes))).leak();
    let pattern = Pattern { name: "einsum!", text: "", axes: &NAMES, inputs, output: terms(output) };
    pattern.evaluate(&Vec::from_iter(tensors.iter().map(|it| it as _)), &[])
}

fn by_definition(sizes: &[usize], inputs: &[Vec<usize>], output: &[usize], tensors: &[Tensor]) -> Vec<f64> {
    let values: Vec<Vec<f64>> = tensors.iter().map(as_f64).collect();
    let mut sums = vec![0.0; output.iter().map(|&axis| sizes[axis]).product()];
    for step in 0..sizes.iter().product() {
        let position = |axis: usize| step / sizes[..axis].iter().product::<usize>() % sizes[axis];
        let offset =
            |axes: &[usize]| axes.iter().fold(0, |outer, &axis| outer * sizes[axis] + position(axis));
        sums[offset(output)] +=
            inputs.iter().zip(&values).map(|(axes, it)| it[offset(axes)]).product::<f64>();
    }
    sums
}

#[test]
fn drawn_patterns_give_the_sum_of_their_products() -> Result<()> {
    let mut random = StdRng::seed_from_u64(7);
    for draw in 0..400 {
        // One axis is long enough to be a side of a matrix on its own.
        let mut sizes = [random.random_range(0..4), 1, 2, 3, 16];
        sizes.shuffle(&mut random);
        let mut inputs = vec![Vec::new(); [1, 2, 2, 2, 3, 4, 7][draw % 7]];
        let extra: Vec<usize> = (0..inputs.len()).map(|_| random.random_range(0..NAMES.len())).collect();
        for axis in (0..NAMES.len()).chain(extra) {
            let input = random.random_range(0..inputs.len());
            inputs[input].push(axis);
        }
        inputs.iter_mut().for_each(|axes| axes.shuffle(&mut random));
        let mut output: Vec<usize> = (0..NAMES.len()).filter(|_| random.random_bool(0.6)).collect();
        output.shuffle(&mut random);

        let shape = |axes: &[usize]| axes.iter().map(|&axis| sizes[axis]).collect::<Shape>();
        // Small whole numbers, whose sums are exact in any order.
        let tensor = |axes: &Vec<usize>| {
            let values = (0..shape(axes).numel().size()?).map(|_| random.random_range(-2..3_i64)).collect();
            Tensor::from_vec(values, shape(axes))?.to_dtype([DType::F32, DType::F64, DType::I64][draw % 3])
        };
        let tensors = inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let found = einsum(&inputs, &output, &tensors)?;
        let expected = (shape(&output), by_definition(&sizes, &inputs, &output, &tensors));
        assert_eq!((found.shape(), as_f64(&found)), expected, "{inputs:?} -> {output:?} of {sizes:?}");
    }
    Ok(())
}
