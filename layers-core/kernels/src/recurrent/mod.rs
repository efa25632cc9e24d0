//! A recurrent layer over whole sequences.
//!
//! Only the product with the recurrent weight is made step by step. Samples and directions do not meet, so each
//! thread takes some through all the steps, and none waits for another.

mod cell;

use std::ops::Range;

pub use cell::Cell;
use cell::Step;

use crate::axis::{check_len, pieces, product};
use crate::gemm::{Addend, Matrix, Output, Packed, Panels, Right, multiply};
use crate::{Axis, Buffer, reduce, threads};

/// The input is `[time, batch, features]`, and the state `[states, batch, directions, hidden]`. The output is
/// `[time + states, batch, directions, hidden]`: that of each step, then the final state. A second direction starts
/// at the end.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub cell: Cell,
    pub time: usize,
    pub batch: usize,
    pub features: usize,
    pub hidden: usize,
    pub directions: usize,
}

/// Those of one direction. The matrices have a column for each element of the gates.
pub struct Weights<'a> {
    pub input: Right<'a>,
    pub state: Panels<'a>,
    pub biases: Option<[&'a [f32]; 2]>,
}

/// What one direction keeps for its gradient.
pub struct Trace {
    gates: Buffer,
    notes: Buffer,
}

pub struct Gradients {
    pub input: Option<Buffer>,
    pub initial: Buffer,
    /// For each direction, those of the input's and the state's matrix, transposed, and then of their biases.
    pub weights: Vec<[Buffer; 4]>,
}

/// Some samples in one direction, with their rows at each time.
struct Share<'a> {
    direction: usize,
    samples: Range<usize>,
    gates: Vec<&'a mut [f32]>,
    notes: Vec<&'a mut [f32]>,
    /// Where its results go, one sample after another.
    results: Vec<&'a mut [f32]>,
}

impl Layer {
    /// Gives the output, and if `traced` what [`Self::backward`] needs.
    pub fn forward(
        &self,
        x: &[f32],
        initial: &[f32],
        weights: &[Weights],
        traced: bool,
    ) -> (Buffer, Vec<Trace>) {
        self.check(x, initial, weights.len());
        let (Self { cell, time, batch, hidden, .. }, width) = (*self, self.width());
        let project = |weights: &Weights| {
            weights.biases.iter().flatten().for_each(|&bias| check_len("bias", bias, width));
            let bias = weights.biases.map(|[input, state]| match cell {
                Cell::Gru => input.to_vec(),
                _ => input.iter().zip(state).map(|(a, b)| a + b).collect(),
            });
            let mut gates = Buffer::new(product([time, batch, width]));
            let out = Output::row_major(&mut gates, time * batch, width);
            multiply(&rows(x, self.features), weights.input, Addend::bias(bias.as_deref()), out);
            Trace { gates, notes: Buffer::new(if traced { time } else { 1 } * batch * cell.notes() * hidden) }
        };
        let mut traces: Vec<Trace> = weights.iter().map(project).collect();
        let mut output = Buffer::new((time + cell.states()) * self.slab());
        threads::for_each(self.shares(&mut traces, &mut output), |mut share| {
            let (count, own) = (share.samples.len(), &weights[share.direction]);
            let mut state = self.state_of(&share, initial);
            for at in (0..time).map(|step| self.time_of(step, share.direction)) {
                let (gates, notes) = (&mut *share.gates[at], &mut *share.notes[if traced { at } else { 0 }]);
                let (addend, sums) = match cell {
                    Cell::Gru => (Addend::bias(own.biases.map(|both| both[1])), &mut *notes),
                    _ => (Addend::Output, &mut *gates),
                };
                let last = rows(&state[..count * hidden], hidden);
                multiply(&last, Right::Packed(own.state), addend, Output::row_major(sums, count, width));
                cell::advance(Step { cell, hidden, gates, notes, state: &mut state });
                copy_rows(&state, &mut share.results[at * count..][..count]);
            }
            copy_rows(&state, &mut share.results[time * count..]);
        });
        (output, if traced { traces } else { Vec::new() })
    }

    /// From the input, the initial state and the output, and for each direction its two matrices, transposed.
    pub fn backward(
        &self,
        [x, initial, output]: [&[f32]; 3],
        weights: &[[Matrix; 2]],
        mut traces: Vec<Trace>,
        grad: &[f32],
        needs_input: bool,
    ) -> Gradients {
        self.check(x, initial, weights.len());
        let (Self { cell, time, batch, features, hidden, .. }, width) = (*self, self.width());
        check_len("output", output, (time + cell.states()) * self.slab());
        check_len("gradient", grad, output.len());
        let fits = |trace: &Trace| {
            [trace.gates.len(), trace.notes.len()]
                == [width, cell.notes() * hidden].map(|it| it * time * batch)
        };
        assert!(traces.len() == self.directions && traces.iter().all(fits), "the trace is another layer's");
        let packed: Vec<Packed> = weights.iter().map(|[_, state]| Packed::new(state)).collect();
        let mut of_initial = Buffer::new(initial.len());
        threads::for_each(self.shares(&mut traces, &mut of_initial), |mut share| {
            let (count, weight) = (share.samples.len(), Right::Packed(packed[share.direction].panels()));
            let mut state = self.state_of(&share, &grad[time * self.slab()..]);
            for at in (0..time).rev().map(|step| self.time_of(step, share.direction)) {
                for (sums, sample) in state.chunks_exact_mut(hidden).zip(share.samples.clone()) {
                    reduce::accumulate(sums, self.vector(grad, [at, sample, share.direction]));
                }
                let (gates, notes) = (&mut *share.gates[at], &mut *share.notes[at]);
                cell::retreat(Step { cell, hidden, gates, notes, state: &mut state });
                let (slopes, addend) =
                    if cell == Cell::Gru { (notes, Addend::Output) } else { (gates, Addend::Zero) };
                multiply(&rows(slopes, width), weight, addend, Output::row_major(&mut state, count, hidden));
            }
            copy_rows(&state, &mut share.results);
        });
        let input = needs_input.then(|| {
            let mut sums = Buffer::new(x.len());
            for ((trace, [weight, _]), addend) in
                traces.iter().zip(weights).zip([Addend::Zero, Addend::Output])
            {
                let out = Output::row_major(&mut sums, time * batch, features);
                multiply(&rows(&trace.gates, width), Right::Plain(weight), addend, out);
            }
            sums
        });
        let of_weights = |(direction, trace)| self.weight_gradients([x, initial, output], direction, trace);
        Gradients { input, initial: of_initial, weights: traces.iter().enumerate().map(of_weights).collect() }
    }

    fn weight_gradients(
        &self,
        [x, initial, output]: [&[f32]; 3],
        direction: usize,
        trace: &Trace,
    ) -> [Buffer; 4] {
        let (Self { time, batch, features, hidden, .. }, width) = (*self, self.width());
        let add = |sums: &mut [f32], slopes: &[f32], inputs: &Matrix, addend| {
            let out = Output::row_major(sums, width, inputs.sizes()[1]);
            multiply(&rows(slopes, width).transposed(), Right::Plain(inputs), addend, out);
        };
        let states = |data, count| {
            let samples = Axis::new(count, self.directions * hidden).shifted(direction * hidden);
            Matrix::new(data, samples, Axis::new(hidden, 1))
        };
        let (mut of_input, mut of_state) = (Buffer::new(width * features), Buffer::new(width * hidden));
        add(&mut of_input, &trace.gates, &rows(x, features), Addend::Zero);
        let slopes = if self.cell == Cell::Gru { &trace.notes } else { &trace.gates };
        let first = &slopes[self.time_of(0, direction) * batch * width..][..batch * width];
        add(&mut of_state, first, &states(initial, batch), Addend::Zero);
        if let count @ 1.. = (time - 1) * batch {
            let later = &slopes[(1 - direction) * batch * width..][..count * width];
            add(&mut of_state, later, &states(&output[direction * self.slab()..], count), Addend::Output);
        }
        let (bias, mut other) = (reduce::column_sums(&trace.gates, width), Buffer::new(width));
        match self.cell {
            Cell::Gru => other = reduce::column_sums(slopes, width),
            _ => other.copy_from_slice(&bias),
        }
        [of_input, of_state, bias, other]
    }

    fn check(&self, x: &[f32], initial: &[f32], directions: usize) {
        let Self { cell, time, batch, features, hidden, .. } = *self;
        assert!(product([time, batch, features, hidden]) > 0, "a size is zero");
        assert!(directions == self.directions && (1..=2).contains(&directions), "each direction has weights");
        check_len("input", x, time * batch * features);
        check_len("state", initial, cell.states() * self.slab());
    }

    /// The floats in one sample's gates.
    fn width(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    /// The floats in the output at one time.
    fn slab(&self) -> usize {
        self.batch * self.directions * self.hidden
    }

    fn time_of(&self, step: usize, direction: usize) -> usize {
        if direction == 0 { step } else { self.time - 1 - step }
    }

    /// One vector of a state or an output.
    fn vector<'a>(&self, data: &'a [f32], [at, sample, direction]: [usize; 3]) -> &'a [f32] {
        &data[at * self.slab() + (sample * self.directions + direction) * self.hidden..][..self.hidden]
    }

    /// A share's part of a `state`, as `[states, samples, hidden]`.
    fn state_of(&self, share: &Share, state: &[f32]) -> Buffer {
        let mut own = Buffer::new(self.cell.states() * share.samples.len() * self.hidden);
        let places =
            (0..).flat_map(|at| share.samples.clone().map(move |sample| [at, sample, share.direction]));
        for (row, place) in own.chunks_exact_mut(self.hidden).zip(places) {
            row.copy_from_slice(self.vector(state, place));
        }
        own
    }

    /// Divides the work, with `results` that are `[any, batch, directions, hidden]`.
    fn shares<'a>(&self, traces: &'a mut [Trace], results: &'a mut [f32]) -> impl Iterator<Item = Share<'a>> {
        let Self { cell, time, batch, hidden, directions, .. } = *self;
        // Each share reads the whole weight at each step. If that is too large for the cache and the samples are
        // few, it is quicker for each product to divide its columns among the threads.
        let fewest = if self.width() * hidden > 192 * 1024 { 12 } else { 1 };
        let worthwhile = threads::share(batch, time * self.width() * hidden.div_ceil(8));
        let each = batch.div_ceil((threads::free() / directions).min(batch / fewest).max(1)).max(worthwhile);
        let mut shares = Vec::new();
        for (direction, Trace { gates, notes }) in traces.iter_mut().enumerate() {
            let (mut gates, mut notes) =
                (by_time(gates, batch * self.width()), by_time(notes, batch * cell.notes() * hidden));
            notes.resize_with(time, Default::default);
            for samples in pieces(0..batch, each) {
                let take = |rest: &mut [&'a mut [f32]], width: usize| {
                    rest.iter_mut()
                        .map(|it| it.split_off_mut(..samples.len() * width).unwrap_or_default())
                        .collect()
                };
                let (gates, notes) =
                    (take(&mut gates, self.width()), take(&mut notes, cell.notes() * hidden));
                shares.push(Share { direction, samples, gates, notes, results: Vec::new() });
            }
        }
        let parts = batch.div_ceil(each);
        let owners = (0..batch * directions).map(|at| at % directions * parts + at / directions / each);
        for (row, owner) in results.chunks_exact_mut(hidden).zip(owners.collect::<Vec<_>>().iter().cycle()) {
            shares[*owner].results.push(row);
        }
        shares.into_iter()
    }
}

fn by_time(data: &mut [f32], len: usize) -> Vec<&mut [f32]> {
    data.chunks_mut(len.max(1)).collect()
}

fn rows(data: &[f32], width: usize) -> Matrix<'_> {
    Matrix::new(data, Axis::new(data.len() / width, width), Axis::new(width, 1))
}

fn copy_rows(mut from: &[f32], to: &mut [&mut [f32]]) {
    for row in to {
        row.copy_from_slice(&from[..row.len()]);
        from = &from[row.len()..];
    }
}
