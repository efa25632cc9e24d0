//! One step of a recurrent cell, between its matrix products.

use crate::math::{sigmoid, tanh};
use crate::simd::{Vector, vectorized};

/// Gates are in PyTorch's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Tanh,
    Relu,
    /// Reset, update, new.
    Gru,
    /// Input, forget, cell, output.
    Lstm,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The number of vectors in the state, of which the first is the output.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    /// The number of vectors in [`Step::notes`].
    pub(super) fn notes(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 0,
            Self::Gru => 3,
            Self::Lstm => 1,
        }
    }
}

/// The rows of some samples at one time. Going forward leaves in `gates` and `notes` all that going back needs.
pub(super) struct Step<'a> {
    pub(super) cell: Cell,
    pub(super) hidden: usize,
    /// The sum of both projections, or for a GRU that of the input. Going back leaves its gradient.
    pub(super) gates: &'a mut [f32],
    /// For a GRU the projection of the state, and in the end its gradient. For an LSTM the memory before the step.
    pub(super) notes: &'a mut [f32],
    /// `[states, rows, hidden]`, or its gradient.
    pub(super) state: &'a mut [f32],
}

/// The first `N` vectors of `width` in a `row` of them.
#[inline(always)]
fn vectors<const N: usize>(data: &mut [f32], row: usize, width: usize) -> [&mut [f32]; N] {
    let mut rest = &mut data[row * N * width..];
    std::array::from_fn(|_| {
        let own;
        (own, rest) = std::mem::take(&mut rest).split_at_mut(width);
        own
    })
}

vectorized!(
    pub(super) fn advance<V>(step: Step) {
        let Step { cell, hidden, gates, notes, state } = step;
        let (outputs, memories) = state.split_at_mut(state.len() / cell.states());
        match cell {
            Cell::Tanh | Cell::Relu => {
                for at in V::starts(gates.len()) {
                    let x = V::load(gates, at);
                    let y =
                        if cell == Cell::Tanh { tanh(x) } else { V::select(x.less(V::zero()), V::zero(), x) };
                    y.store(gates, at);
                    y.store(outputs, at);
                }
            }
            Cell::Gru => {
                for (row, output) in outputs.chunks_exact_mut(hidden).enumerate() {
                    let ([switches, _], [own, _]) =
                        (split(gates, row, 3, hidden), split(notes, row, 3, hidden));
                    for at in V::starts(switches.len()) {
                        sigmoid(V::load(switches, at) + V::load(own, at)).store(switches, at);
                    }
                    let ([reset, update, new], [_, change, recalled]) =
                        (vectors(gates, row, hidden), vectors(notes, row, hidden));
                    for at in V::starts(hidden) {
                        let fresh = tanh(V::load(reset, at).mul_add(V::load(recalled, at), V::load(new, at)));
                        let difference = V::load(output, at) - fresh;
                        fresh.store(new, at);
                        difference.store(change, at);
                        V::load(update, at).mul_add(difference, fresh).store(output, at);
                    }
                }
            }
            Cell::Lstm => {
                notes.copy_from_slice(memories);
                let rows = outputs.chunks_exact_mut(hidden).zip(memories.chunks_exact_mut(hidden));
                for (row, (output, memory)) in rows.enumerate() {
                    let [admit, forget, new, show] = vectors(gates, row, hidden);
                    for at in V::starts(hidden) {
                        let (i, f) = (sigmoid(V::load(admit, at)), sigmoid(V::load(forget, at)));
                        let g = tanh(V::load(new, at));
                        f.mul_add(V::load(memory, at), i * g).store(memory, at);
                        i.store(admit, at);
                        f.store(forget, at);
                        g.store(new, at);
                    }
                    // In a loop of its own, this does not wait for the long chain above.
                    for at in V::starts(hidden) {
                        let o = sigmoid(V::load(show, at));
                        o.store(show, at);
                        (o * tanh(V::load(memory, at))).store(output, at);
                    }
                }
            }
        }
    }
);

/// A `row` of `count` vectors, as all but the last and the last.
#[inline(always)]
fn split(data: &mut [f32], row: usize, count: usize, width: usize) -> [&mut [f32]; 2] {
    data[row * count * width..][..count * width].split_at_mut((count - 1) * width).into()
}

/// The slopes of the sigmoid and of tanh, from their values.
#[inline(always)]
fn sigmoid_slope<V: Vector>(y: V) -> V {
    y * (V::splat(1.0) - y)
}

#[inline(always)]
fn tanh_slope<V: Vector>(y: V) -> V {
    V::splat(1.0) - y * y
}

vectorized!(
    /// Of the state's gradient, this leaves the part that does not pass through the recurrent weight.
    pub(super) fn retreat<V>(step: Step) {
        let Step { cell, hidden, gates, notes, state } = step;
        let (outputs, memories) = state.split_at_mut(state.len() / cell.states());
        match cell {
            Cell::Tanh | Cell::Relu => {
                for at in V::starts(gates.len()) {
                    let (y, grad, zero) = (V::load(gates, at), V::load(outputs, at), V::zero());
                    let is_tanh = cell == Cell::Tanh;
                    if is_tanh { grad * tanh_slope(y) } else { V::select(y.equal(zero), zero, grad) }
                        .store(gates, at);
                }
            }
            Cell::Gru => {
                for (row, output) in outputs.chunks_exact_mut(hidden).enumerate() {
                    let [reset, update, new] = vectors(gates, row, hidden);
                    let [own_reset, change, recalled] = vectors(notes, row, hidden);
                    for at in V::starts(hidden) {
                        let (grad, r, z) = (V::load(output, at), V::load(reset, at), V::load(update, at));
                        let of_new = grad * (V::splat(1.0) - z) * tanh_slope(V::load(new, at));
                        let of_reset = of_new * V::load(recalled, at) * sigmoid_slope(r);
                        let of_update = grad * V::load(change, at) * sigmoid_slope(z);
                        of_reset.store(reset, at);
                        of_reset.store(own_reset, at);
                        of_update.store(update, at);
                        of_update.store(change, at);
                        of_new.store(new, at);
                        (of_new * r).store(recalled, at);
                        (grad * z).store(output, at);
                    }
                }
            }
            Cell::Lstm => {
                let rows = outputs.chunks_exact(hidden).zip(memories.chunks_exact_mut(hidden));
                for (row, (output, memory)) in rows.enumerate() {
                    let ([admit, forget, new, show], [before]) =
                        (vectors(gates, row, hidden), vectors(notes, row, hidden));
                    for at in V::starts(hidden) {
                        let (i, f, g) = (V::load(admit, at), V::load(forget, at), V::load(new, at));
                        let (o, old, grad) = (V::load(show, at), V::load(before, at), V::load(output, at));
                        let shown = tanh(f.mul_add(old, i * g));
                        let of_memory = (grad * o).mul_add(tanh_slope(shown), V::load(memory, at));
                        (of_memory * g * sigmoid_slope(i)).store(admit, at);
                        (of_memory * old * sigmoid_slope(f)).store(forget, at);
                        (of_memory * i * tanh_slope(g)).store(new, at);
                        (grad * shown * sigmoid_slope(o)).store(show, at);
                        (of_memory * f).store(memory, at);
                    }
                }
            }
        }
    }
);
