//! The likely mend for an input that does not fit, told from its shape and dtype. It is sought only after a failure.

use super::Tensor;
use crate::device::DType;
use crate::shape::{Dim, Shape};

pub(crate) const BATCH_FIRST: &str =
    "sequences are batch first; if yours is [time, batch, features], apply `transpose(0, 1)` to it";

pub(crate) fn convert(what: &str, to: DType) -> String {
    format!("convert {what} with `to_dtype(DType::{to:?})`")
}

/// For an input of `dtype` where one of the float type `wanted` is needed.
pub(super) fn for_floats(dtype: DType, wanted: DType) -> String {
    let remark = match dtype {
        DType::U8 => ", and divide an image by 255",
        DType::F64 if wanted == DType::F32 => {
            ", or write its numbers as `1.0_f32`, since Rust takes `1.0` as f64"
        }
        _ => "",
    };
    convert("the input", wanted) + remark
}

/// For an input whose last axis should have `features`.
pub(super) fn for_features(shape: &Shape, features: Dim) -> Option<String> {
    let (last, flat) = (shape.last()?, Shape::from(&shape[1..]).numel());
    let flatten = "put `Flatten` before it, or call `flatten(1, -1)`";
    Some(match shape.ndims() {
        3.. if flat.is(features) => flatten.into(),
        3.. if shape[1].is(features) => "if the features are on axis 1, apply `transpose(1, -1)`".into(),
        4.. => format!("for an image, {flatten}, and give the layer {flat} input features"),
        _ => {
            format!("give the layer {last} input features, or leave them to `Linear::lazy` and call `build`")
        }
    })
}

/// For an input whose `axis` should have `channels`.
pub(crate) fn for_channels(shape: &Shape, axis: usize, channels: Dim) -> String {
    let last = shape.ndims() - 1;
    if shape[last].is(channels) {
        let order: Vec<usize> = (0..axis).chain([last]).chain(axis..last).collect();
        format!("if the channels are last, move them with `permute({order:?})`")
    } else if axis == 0 && channels.is(1) {
        "if this is a batch with no axis of channels, add one with `unsqueeze(1)`".into()
    } else {
        format!("give the layer {} input channels", shape[axis])
    }
}

/// For `labels` that are not one class for each of the `logits`' samples.
pub(crate) fn for_labels(logits: &Shape, labels: &Tensor) -> Option<String> {
    let (given, last) = (labels.shape(), logits.ndims().checked_sub(1)?);
    let without = |axis: usize| logits.spliced(axis..axis + 1, []);
    let mend = if last == 0 {
        let mend = "for one logit a sample, use `binary_cross_entropy_with_logits` and float labels";
        return given.is(logits).then(|| mend.into());
    } else if given.is(&logits.with(1, 1)) {
        "drop the labels' extra axis with `squeeze(1)`"
    } else if given.is(logits) {
        return Some("if the labels are one-hot, take their `argmax(1)`".into());
    } else if given.is(&without(last)) {
        "if the classes are last, apply `flatten(0, -2)` to the logits and `flatten(0, -1)` to the labels"
    } else {
        return None;
    };
    Some(match labels.dtype() {
        DType::I64 => mend.into(),
        _ => format!("{mend}, and {}", convert("them", DType::I64)),
    })
}

/// Whether two shapes differ only in axes of size 1.
pub(crate) fn is_but_for_ones(a: &Shape, b: &Shape) -> bool {
    let squeezed = |shape: &Shape| shape.iter().copied().filter(|dim| !dim.is(1)).collect::<Shape>();
    squeezed(a).is(&squeezed(b))
}

/// For a loss's `target` that should have the shape of its `input`.
pub(crate) fn for_target(input: &Shape, target: &Shape) -> Option<String> {
    if is_but_for_ones(input, target) {
        return Some("give it `target.reshape(input.shape())?`".into());
    }
    let is_of_classes = input.ndims() == 2 && target.is(&Shape::from([input[0]]));
    is_of_classes.then(|| "if the target is each sample's class, use `cross_entropy`".into())
}

/// For a shape that has other than the elements of `from`.
pub(super) fn for_reshape(from: &Shape, asked: &Shape) -> Option<String> {
    let is_flattening =
        from.ndims() > 2 && asked.ndims() == 2 && (asked[0].is_wildcard() || asked[0].is(from[0]));
    if is_flattening {
        let flat = Shape::from(&from[1..]).numel();
        return Some(format!("each sample has {flat} elements, which `flatten(1, -1)` puts on one axis"));
    }
    asked.validate().ok()?;
    Some(format!("{asked} has {} elements; one size may be -1, and is then worked out", asked.numel()))
}
