//! Cross-entropy, and the sum of squared errors.

use super::floats::{Floats, Pass, Piece, in_precision};
use super::lanes::{Float, lanewise, sums};
use super::{Buffer, softmax};

/// The cross-entropy of rows of logits.
pub struct CrossEntropy {
    classes: usize,
    rows: Vec<Row>,
}

#[derive(Clone, Copy)]
struct Row {
    label: usize,
    /// The two parts of the logarithm of its sum of exponentials.
    log_sum: [f64; 2],
    loss: f64,
}

impl CrossEntropy {
    pub fn new(logits: Floats, classes: usize, labels: &[i64]) -> Self {
        fn run<T: Float>(logits: Floats, classes: usize, labels: &[i64]) -> Vec<Row> {
            let pass = Pass::by_rows(logits, classes, softmax::COST);
            let pass = Pass { notes: 3 * (pass.piece / classes), ..pass };
            let notes = pass.read::<T>(&|piece| measure(classes, &labels[piece.start / classes..], piece));
            let row = |(note, &label): (&[T; 3], &i64)| {
                let [largest, rest, loss] = note.map(T::double);
                Row { label: label as usize, log_sum: [largest, rest], loss }
            };
            notes.as_chunks().0.iter().zip(labels).map(row).collect()
        }
        assert!(labels.len() == logits.rows(classes), "each row has a label");
        assert!(
            labels.iter().all(|&it| usize::try_from(it).is_ok_and(|it| it < classes)),
            "a label is no class"
        );
        Self { classes, rows: in_precision!(logits.kind, run(logits, classes, labels)) }
    }

    pub fn losses(&self) -> impl Iterator<Item = f64> {
        self.rows.iter().map(|row| row.loss)
    }

    /// The gradient of the same `logits`, from that of each loss.
    pub fn backward(&self, logits: Floats, weights: &[f64]) -> Buffer {
        fn run<T: Float>(
            CrossEntropy { classes, rows }: &CrossEntropy,
            logits: Floats,
            weights: &[f64],
        ) -> Buffer {
            Pass::by_rows(logits, *classes, softmax::COST).write::<T>(&|piece| {
                let first = piece.start / classes;
                slopes(*classes, &rows[first..], &weights[first..], piece);
            })
        }
        assert!([logits.rows(self.classes), weights.len()] == [self.rows.len(); 2], "each row has a weight");
        in_precision!(logits.kind, run(self, logits, weights))
    }
}

lanewise!(
    fn measure<T, L>(classes: usize, labels: &[i64], piece: Piece<T>) {
        for ((x, &label), note) in
            piece.x.chunks_exact(classes).zip(labels).zip(piece.notes.as_chunks_mut().0)
        {
            let [largest, rest] = softmax::log_sum::<L>(x);
            *note = [largest, rest, largest - x[label as usize] + rest];
        }
    }
);

lanewise!(
    fn slopes<T, L>(classes: usize, rows: &[Row], weights: &[f64], piece: Piece<T>) {
        let both = piece.x.chunks_exact(classes).zip(piece.out.chunks_exact_mut(classes));
        for ((x, grad), (&Row { label, log_sum: [largest, rest], .. }, &weight)) in
            both.zip(rows.iter().zip(weights))
        {
            for at in L::starts(classes) {
                ((L::load_or(x, at, T::of(largest)) - L::of(largest) - L::of(rest)).decay() * L::of(weight))
                    .store(grad, at);
            }
            grad[label] = grad[label] - T::of(weight);
        }
    }
);

/// The sum of the squares of `a - b`.
pub fn squared_distance(a: Floats, b: Floats) -> f64 {
    fn run<T: Float>(pass: Pass) -> f64 {
        pass.read::<T>(&distance).into_iter().map(T::double).sum()
    }
    in_precision!(a.kind, run(Pass { other: Some(b), notes: 1, ..Pass::by_rows(a, 1, 1) }))
}

/// `(a - b) * factor`.
pub fn scaled_difference(a: Floats, b: Floats, factor: f64) -> Buffer {
    fn run<T: Float>(pass: Pass, factor: f64) -> Buffer {
        pass.write(&|piece| difference(T::of(factor), piece))
    }
    in_precision!(a.kind, run(Pass { other: Some(b), ..Pass::by_rows(a, 1, 1) }, factor))
}

lanewise!(
    fn distance<T, L>(piece: Piece<T>) {
        let [sum] = sums!(L, piece.x.len(), |at| {
            let difference = L::load(piece.x, at) - L::load(piece.other, at);
            [difference * difference]
        });
        piece.notes[0] = T::of(sum);
    }
);

lanewise!(
    fn difference<T, L>(factor: T, piece: Piece<T>) {
        for (out, (&a, &b)) in piece.out.iter_mut().zip(piece.x.iter().zip(piece.other)) {
            *out = (a - b) * factor;
        }
    }
);
