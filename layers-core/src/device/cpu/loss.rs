//! Losses, of every kind of float. They are in at least `f32`.

use layers_kernels::ctc::Paths;
use layers_kernels::loss::{self, CrossEntropy};

use super::format::rounded;
use super::{Dense, Format};
use crate::device::{Binary, DType, Fused, Raw};

/// The loss of each of `labels`, which are all in range. `logits` have the classes on `axis`.
pub(crate) fn cross_entropy(logits: &Raw, axis: usize, labels: &Raw) -> Option<Fused> {
    let (format, dtype) = (Format::with_innermost(logits.real()?.sizes(), axis), logits.dtype);
    let (x, listed) = (format.arrange(logits.clone()), Dense::row_major(labels.clone()));
    let found = CrossEntropy::new(x.reals(), logits.sizes[axis], listed.positions());
    let losses = rounded(&found.losses().collect::<Vec<_>>(), labels.sizes(), dtype.for_sums());
    Some(Fused::once(losses, move |gradient| {
        let weights = Dense::row_major(gradient).reals().to_doubles();
        vec![Some(format.of(dtype, found.backward(x.reals(), &weights)))]
    }))
}

/// The mean squared difference. `needs` says which of the two get a gradient.
pub(crate) fn mse(x: &Raw, target: &Raw, needs: [bool; 2]) -> Option<Fused> {
    let (format, dtype, count) = (x.real()?.format(), x.dtype, x.numel() as f64);
    let (a, b) = (format.arrange(x.clone()), format.arrange(target.real()?.clone()));
    let mean = loss::squared_distance(a.reals(), b.reals()) / count;
    Some(Fused::once(rounded(&[mean], &[], dtype.for_sums()), move |gradient| {
        let factor = Dense::row_major(gradient).reals().to_doubles()[0] * 2.0 / count;
        let scaled = |(needed, factor): (bool, f64)| {
            needed.then(|| format.of(dtype, loss::scaled_difference(a.reals(), b.reals(), factor)))
        };
        needs.into_iter().zip([factor, -factor]).map(scaled).collect()
    }))
}

/// The inputs are the fields of [`Paths`], in range.
pub(crate) fn ctc(inputs: &[&Raw], needs_gradient: bool) -> Option<Fused> {
    let sizes = inputs[0].real().filter(|it| it.dtype == DType::F32)?.sizes.clone();
    let [scores, skips, lengths] = [0, 1, 2].map(|at| Dense::row_major(inputs[at].clone()));
    let paths = Paths {
        scores: bytemuck::cast_slice(scores.bytes()),
        skips: skips.bytes(),
        lengths: lengths.positions(),
    };
    let (losses, slopes) = paths.losses(needs_gradient);
    Some(Fused::once(Raw::from_vec(losses, &sizes[..1]), move |gradient| {
        vec![Some(
            Format::row_major(&sizes).raw(slopes).binary(Binary::Mul, &gradient.reshape(&[sizes[0], 1, 1])),
        )]
    }))
}
