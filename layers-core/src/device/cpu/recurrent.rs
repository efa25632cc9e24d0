//! Recurrent layers, whose sequences lie with time outermost.

use std::sync::Arc;

use layers_kernels::gemm::{Packed, Right};
use layers_kernels::recurrent::{Cell, Layer, Weights};

use super::linear::matrix;
use super::{Dense, Format, cache};
use crate::device::{Fused, Raw};

/// The inputs and the output are those of `tensor::op::Recurrent`. `needs` tells which inputs want a gradient.
pub(crate) fn recurrent(cell: Cell, inputs: &[&Raw], needs: &dyn Fn(usize) -> bool) -> Option<Fused> {
    inputs.iter().try_for_each(|input| input.tunable().map(drop))?;
    let &[x, initial, ref weights @ ..] = inputs else { return None };
    let (&[batch, time, features], &[states, directions, _, hidden]) = (x.sizes(), initial.sizes()) else {
        return None;
    };
    let (layer, each) =
        (Layer { cell, time, batch, features, hidden, directions }, weights.len() / directions);
    let sequence = |length, width| Format::new(&[batch, length, width], [1, 0, 2]);
    let (of_input, of_output) = (sequence(time, features), sequence(time + states, directions * hidden));
    let of_state = Format::new(initial.sizes(), [0, 2, 1, 3]);
    let (x, initial) = (of_input.arrange(x.clone()), of_state.arrange(initial.clone()));

    let pack = |weight: &Raw| Packed::new(&matrix(weight, 0).transposed());
    let kept = |weight: &Raw| cache::reused(weight.cache.as_deref(), true, || pack(weight));
    let forms: Vec<_> = (weights.chunks(each))
        .map(|own| {
            let biases: Vec<Dense> = own[2..].iter().map(|&it| Dense::row_major(it.clone())).collect();
            let state = kept(own[1]).unwrap_or_else(|| Arc::new(pack(own[1])));
            (matrix(own[0], 0).transposed(), kept(own[0]), state, biases)
        })
        .collect();
    let lent: Vec<Weights> = (forms.iter())
        .map(|(plain, packed, state, biases)| Weights {
            input: packed.as_ref().map_or(Right::Plain(plain), |packed| Right::Packed(packed.panels())),
            state: state.panels(),
            biases: biases.first_chunk().map(|[input, state]| [&input[..], state]),
        })
        .collect();
    let (output, traces) = layer.forward(&x, &initial, &lent, (0..inputs.len()).any(needs));

    let (output, needs_input) = (Dense(of_output.raw(output)), needs(0));
    let weights: Vec<Raw> = weights.iter().copied().cloned().collect();
    Some(Fused::once(output.0.clone(), move |gradient| {
        let matrices: Vec<_> =
            weights.chunks(each).map(|own| [matrix(&own[0], 0), matrix(&own[1], 0)]).collect();
        let gradient = of_output.arrange(gradient);
        let found = layer.backward([&x, &initial, &output], &matrices, traces, &gradient, needs_input);
        let of_weights = found.weights.into_iter().flat_map(|all| all.into_iter().take(each)).zip(&weights);
        let of_weights =
            of_weights.map(|(floats, weight)| Some(Format::row_major(weight.sizes()).raw(floats)));
        let of_data = [found.input.map(|floats| of_input.raw(floats)), Some(of_state.raw(found.initial))];
        of_data.into_iter().chain(of_weights).collect()
    }))
}
