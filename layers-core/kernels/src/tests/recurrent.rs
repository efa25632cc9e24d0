//! Recurrent layers, against their formulas and those formulas' slopes.

use super::{assert_close, assert_within, check, doubles, indices};
use crate::gemm::{Matrix, Packed, Right};
use crate::recurrent::{Cell, Layer, Weights};

/// `inputs` are `x`, the state, and four weights for each direction.
fn naive(layer: Layer, inputs: &[Vec<f64>]) -> Vec<f64> {
    let Layer { cell, time, batch, features, hidden, directions } = layer;
    let (sigmoid, slab) = (|x: f64| 1.0 / (1.0 + (-x).exp()), batch * directions * hidden);
    let project = |weight: &[f64], bias: &[f64], x: &[f64]| -> Vec<f64> {
        weight
            .chunks(x.len())
            .zip(bias)
            .map(|(row, bias)| bias + row.iter().zip(x).map(|(w, x)| w * x).sum::<f64>())
            .collect()
    };
    let mut out = vec![0.0; (time + cell.states()) * slab];
    for [sample, direction] in indices([batch, directions]) {
        let (place, weights) = ((sample * directions + direction) * hidden, &inputs[2 + 4 * direction..]);
        let mut state: Vec<Vec<f64>> =
            inputs[1].chunks(slab).map(|it| it[place..][..hidden].to_vec()).collect();
        for at in (0..time).map(|step| if direction == 0 { step } else { time - 1 - step }) {
            let a =
                project(&weights[0], &weights[2], &inputs[0][(at * batch + sample) * features..][..features]);
            let b = project(&weights[1], &weights[3], &state[0]);
            for i in 0..hidden {
                let gate = |gate: usize| a[gate * hidden + i] + b[gate * hidden + i];
                state[0][i] = match cell {
                    Cell::Tanh => gate(0).tanh(),
                    Cell::Relu => gate(0).max(0.0),
                    Cell::Gru => {
                        let new = (a[2 * hidden + i] + sigmoid(gate(0)) * b[2 * hidden + i]).tanh();
                        (1.0 - sigmoid(gate(1))) * new + sigmoid(gate(1)) * state[0][i]
                    }
                    Cell::Lstm => {
                        state[1][i] = sigmoid(gate(1)) * state[1][i] + sigmoid(gate(0)) * gate(2).tanh();
                        sigmoid(gate(3)) * state[1][i].tanh()
                    }
                };
            }
            out[at * slab + place..][..hidden].copy_from_slice(&state[0]);
        }
        (time..).zip(&state).for_each(|(at, it)| out[at * slab + place..][..hidden].copy_from_slice(it));
    }
    out
}

#[test]
fn cells_and_their_gradients_match() {
    check(18, |random| {
        for cell in [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm] {
            let [time, batch, features, hidden, directions] =
                [4, 7, 5, 19, 2].map(|most| random.size(1..=most));
            let (layer, width) =
                (Layer { cell, time, batch, features, hidden, directions }, cell.gates() * hidden);
            let lens = [time * batch * features, cell.states() * batch * directions * hidden];
            let lens =
                [&lens[..], &[width * features, width * hidden, width, width].repeat(directions)].concat();
            let draw = |len| random.floats(len).iter().map(|it| it / 2.0).collect();
            let inputs: Vec<Vec<f32>> = lens.into_iter().map(draw).collect();
            let exact: Vec<Vec<f64>> = inputs.iter().map(|it| doubles(it)).collect();
            let matrices: Vec<[Matrix; 2]> = (inputs[2..].chunks(4))
                .map(|it| {
                    [Matrix::row_major(&it[0], width, features), Matrix::row_major(&it[1], width, hidden)]
                })
                .collect();
            let forms: Vec<_> =
                matrices.iter().map(|[a, b]| (a.transposed(), Packed::new(&b.transposed()))).collect();
            let weights: Vec<Weights> = (forms.iter().zip(inputs[2..].chunks(4)))
                .map(|((input, state), own)| Weights {
                    input: Right::Plain(input),
                    state: state.panels(),
                    biases: Some([&own[2], &own[3]]),
                })
                .collect();
            let (output, traces) = layer.forward(&inputs[0], &inputs[1], &weights, true);
            assert_close(&output, &naive(layer, &exact));
            assert_eq!(layer.forward(&inputs[0], &inputs[1], &weights, false).0[..], output[..]);

            let grad = random.floats(output.len());
            let found = layer.backward([&inputs[0], &inputs[1], &output], &matrices, traces, &grad, true);
            let all = found.input.iter().chain([&found.initial]).chain(found.weights.iter().flatten());
            // The slope along a random direction in each input.
            let slopes = all.enumerate().map(|(at, found)| {
                let towards = doubles(&random.floats(found.len()));
                let moved = |by: f64| {
                    let mut inputs = exact.clone();
                    inputs[at].iter_mut().zip(&towards).for_each(|(value, step)| *value += by * step);
                    naive(layer, &inputs).iter().zip(doubles(&grad)).map(|(y, grad)| y * grad).sum::<f64>()
                };
                let along: f64 = doubles(found).iter().zip(&towards).map(|(slope, step)| slope * step).sum();
                (along as f32, (moved(1e-7) - moved(-1e-7)) / 2e-7)
            });
            let (found, expected): (Vec<f32>, Vec<f64>) = slopes.unzip();
            assert_eq!(found.len(), inputs.len());
            assert_within(1e-5, &found, &expected);
        }
    });
}
