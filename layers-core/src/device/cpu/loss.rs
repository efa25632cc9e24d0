//! Losses.

use layers_kernels::{elementwise, reduce, softmax};

use super::{Dense, Format};
use crate::device::{Fused, Raw};

/// The loss of each of `labels`, which are all in range. `logits` have the classes on `axis`.
pub(crate) fn cross_entropy(logits: &Raw, axis: usize, labels: &Raw) -> Option<Fused> {
    let (format, classes) = (Format::with_innermost(logits.tunable()?.sizes(), axis), logits.sizes[axis]);
    let log_softmax = softmax::forward(&format.arrange(logits.clone()), classes, true);
    let listed = Dense::row_major(labels.clone());
    let losses =
        log_softmax.chunks(classes).zip(listed.positions()).map(|(row, &label)| -row[label as usize]);
    Some(Fused::once(Raw::from_vec(losses.collect(), labels.sizes()), move |gradient| {
        let weights = Dense::row_major(gradient);
        let picks: Vec<_> =
            listed.positions().iter().map(|&label| label as usize).zip(weights.to_vec()).collect();
        vec![Some(format.raw(softmax::cross_entropy_gradient(&log_softmax, classes, &picks)))]
    }))
}

/// The mean squared difference. `needs` says which of the two get a gradient.
pub(crate) fn mse(x: &Raw, target: &Raw, needs: [bool; 2]) -> Option<Fused> {
    let format = x.tunable()?.format();
    let (a, b) = (format.arrange(x.clone()), format.arrange(target.tunable()?.clone()));
    let loss = reduce::squared_distance(&a, &b) / a.len() as f64;
    Some(Fused::once(Raw::from_vec(vec![loss as f32], &[]), move |gradient| {
        let factor = gradient.floats()[0] * 2.0 / a.len() as f32;
        let scaled = |(needed, factor): (bool, f32)| {
            needed.then(|| format.raw(elementwise::scaled_difference(&a, &b, factor)))
        };
        needs.into_iter().zip([factor, -factor]).map(scaled).collect()
    }))
}
