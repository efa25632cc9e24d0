//! How one input's gradient follows from the output's.

use std::sync::Arc;

use super::Links;
use crate::device::LinearMap;
use crate::error::Result;
use crate::tensor::Tensor;

/// The tape sums what a rule gives over the axes along which the input was broadcast, and gives it the input's shape,
/// dtype and device.
#[derive(Clone)]
pub(in crate::tensor) enum Rule {
    Same,
    Zero,
    /// The output is the input's elements from `start` along `axis`. Such gradients are joined in one pass, since
    /// padding each to the whole would take quadratic time.
    Part {
        axis: usize,
        start: usize,
    },
    Map(Arc<dyn Fn(Tensor) -> Result<Tensor> + Send + Sync>),
}

impl Rule {
    /// A rule that reads the `saved` tensors. They are kept only if its input needs a gradient, until it has run.
    pub(in crate::tensor) fn new<const N: usize>(
        saved: [&Tensor; N],
        rule: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let saved = saved.map(Tensor::unmarked);
        Self::Map(Arc::new(move |gradient| rule(&gradient, &saved)))
    }

    /// The first of two maps that are each other's transposes.
    pub(in crate::tensor) fn linear([map, transpose]: [LinearMap; 2]) -> Self {
        Self::Map(Arc::new(move |gradient| {
            let (links, raw) = (Links::of(&[&gradient]), gradient.into_raw()?);
            let output = Tensor::from_raw(raw.device().guard(|| Ok(map(raw)))?);
            Ok(links.by_rules(output, &|_| vec![Self::linear([Arc::clone(&transpose), Arc::clone(&map)])]))
        }))
    }
}
