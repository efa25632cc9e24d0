//! Losses.

use super::floats::{Dense, Floats, Format, vector};
use crate::engine::Raw;
use layers_kernels::{elementwise, reduce, softmax};

pub(in crate::engine) fn cross_entropy(logits: &Raw, labels: &Raw) -> Option<Raw> {
    let (input, labels) = (Dense::of(logits)?, labels.to_vec::<i64>().ok()?);
    let (format, classes) = (Format::row_major(input.floats().sizes()), input.len() / labels.len());
    let log_softmax = softmax::forward(&input, classes, true);
    let losses: Vec<f32> =
        log_softmax.chunks(classes).zip(&labels).map(|(row, &label)| -row[label as usize]).collect();
    Some(Raw::with_backward(&[logits], vector(&losses), move |gradient, _| {
        let weights = Floats::gradient(gradient).row_major();
        let picks: Vec<_> =
            labels.iter().zip(weights.iter()).map(|(&label, &weight)| (label as usize, weight)).collect();
        vec![Some(format.raw(softmax::cross_entropy_gradient(&log_softmax, classes, &picks)))]
    }))
}

pub(in crate::engine) fn mse(x: &Raw, target: &Raw) -> Option<Raw> {
    let (a, b) = (Floats::of(x)?, Floats::of(target)?);
    let format = a.format();
    let (a, b) = (a.arranged(&format), b.arranged(&format));
    let loss = reduce::squared_distance(&a, &b) / a.len() as f64;
    Some(Raw::with_backward(&[x, target], vector(&[loss as f32]), move |gradient, needs| {
        let factor = Floats::gradient(gradient).storage()[0] * 2.0 / a.len() as f32;
        let scaled = |(&needed, factor): (&bool, f32)| {
            needed.then(|| format.raw(elementwise::scaled_difference(&a, &b, factor)))
        };
        needs.iter().zip([factor, -factor]).map(scaled).collect()
    }))
}
