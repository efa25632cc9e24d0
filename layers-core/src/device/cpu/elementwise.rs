//! Functions of each element, whose results keep the format of their input.

use layers_kernels::typed::{self, View};
use layers_kernels::{Buffer, elementwise};

use super::{Dense, Format};
use crate::device::raw::broadcast_sizes;
use crate::device::{Activation, Binary, Comparison, DType, Fused, List, Raw, Unary};

/// Broadcasts the inputs, and shows them to `kernel` with their axes in the order of the result's memory.
fn map<const N: usize>(
    inputs: [&Raw; N],
    dtype: DType,
    kernel: &dyn Fn(&[usize], [View; N]) -> Buffer,
) -> Raw {
    let sizes = broadcast_sizes(inputs.map(Raw::sizes));
    let is_whole = |x: &Raw| x.sizes == sizes && !x.repeats();
    let format =
        inputs.iter().find(|x| is_whole(x)).map_or_else(|| Format::row_major(&sizes), |x| x.format());
    let strides = |x: &Raw| -> List {
        let stride =
            |&axis: &usize| (axis + x.rank()).checked_sub(sizes.len()).map_or(0, |own| x.strides()[own]);
        format.order.iter().map(stride).collect()
    };
    // A transposed input is copied first, since that is done in squares that suit the cache.
    let is_transposed =
        |x: &Raw| is_whole(x) && strides(x).iter().rfind(|&&it| it > 0).is_some_and(|&it| it > 4);
    let copies = inputs.map(|x| (x.numel() > 4096 && is_transposed(x)).then(|| format.copy_of(x)));
    let inputs: [&Raw; N] = std::array::from_fn(|at| copies[at].as_ref().unwrap_or(inputs[at]));
    let strides = inputs.map(strides);
    format.of(dtype, kernel(&format.ordered(&sizes), std::array::from_fn(|at| inputs[at].view(&strides[at]))))
}

pub(in crate::device) fn cast(x: &Raw, to: DType) -> Raw {
    map([x], to, &|sizes, [x]| typed::convert(sizes, x, to.kind()))
}

pub(in crate::device) fn unary(x: &Raw, op: Unary) -> Raw {
    map([x], x.dtype, &|sizes, [x]| typed::unary(op, sizes, x))
}

pub(in crate::device) fn binary(left: &Raw, op: Binary, right: &Raw) -> Raw {
    map([left, right], left.dtype, &|sizes, inputs| typed::binary(op, sizes, inputs))
}

pub(in crate::device) fn compare(left: &Raw, op: Comparison, right: &Raw) -> Raw {
    map([left, right], DType::Bool, &|sizes, inputs| typed::compare(op, sizes, inputs))
}

pub(in crate::device) fn choose(mask: &Raw, yes: &Raw, no: &Raw) -> Raw {
    map([yes, no, mask], yes.dtype, &|sizes, [yes, no, mask]| typed::choose(sizes, mask, [yes, no]))
}

/// Whether `terms` could be added to `sums` where they are.
pub(in crate::device) fn add_in_place(sums: &mut Raw, terms: &Raw) -> bool {
    let Some(format) = sums.tunable().and(terms.tunable()).map(Raw::format) else { return false };
    let strides = format.strides();
    let is_alike = sums.strides() == &strides[..] && terms.strides() == &strides[..];
    is_alike && sums.unique_floats().map(|sums| elementwise::add_to(sums, &Dense(terms.clone()))).is_some()
}

pub(crate) fn activate(x: &Raw, activation: Activation) -> Option<Fused> {
    let format = x.tunable()?.format();
    let input = format.arrange(x.clone());
    let output = format.dense(activation.forward(&input));
    let y = output.0.clone();
    let remembered = if activation.remembers_output() { output } else { input };
    let backward = move |mut gradient: Raw| {
        activation.backward(&remembered, gradient.make_mut(&format));
        gradient
    };
    Some(match activation.is_piecewise_linear() {
        true => Fused::linear(y, backward.clone(), backward),
        false => Fused::once(y, move |gradient| vec![Some(backward(gradient))]),
    })
}
