//! Checks that many shape rules share.

use super::{Graph, Tensor, advice};
use crate::device::DType;
use crate::error::{Error, Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

/// Fails with `otherwise` if `condition` is false, and records it if only data can tell.
pub(crate) fn require(condition: Condition, otherwise: impl FnOnce() -> Error) -> Result<()> {
    match condition.decide() {
        Some(true) => {}
        Some(false) => return Err(otherwise()),
        None => Graph::add_condition(condition),
    }
    Ok(())
}

/// Requires two sizes to be equal, and gives the better known of them.
pub(super) fn unify(a: Dim, b: Dim, otherwise: impl FnOnce() -> Error) -> Result<Dim> {
    if !a.is(b) || a.get_static().is_none() {
        require(Condition::equal(a, b), otherwise)?;
    }
    Ok(if b.get_static().is_some() { b } else { a })
}

/// Requires two shapes to be equal.
pub(crate) fn unify_all(a: &[Dim], b: &[Dim], otherwise: impl Fn() -> Error) -> Result<Shape> {
    fn compiled_once(a: &[Dim], b: &[Dim], otherwise: &dyn Fn() -> Error) -> Result<Shape> {
        if a.len() != b.len() {
            return Err(otherwise());
        }
        a.iter().zip(b).map(|(a, b)| unify(*a, *b, otherwise)).collect()
    }
    compiled_once(a, b, &otherwise)
}

/// NumPy's broadcasting. An unknown size is never taken to be 1.
pub(super) fn broadcast(a: &[Dim], b: &[Dim], otherwise: impl Fn() -> Error) -> Result<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let is_known_alike =
        |(long, short): (&Dim, &Dim)| short.is(1) || (short.is(*long) && long.get_static().is_some());
    if long.iter().rev().zip(short.iter().rev()).all(is_known_alike) {
        return Ok(long.into());
    }
    let ndims = long.len();
    let size =
        |dims: &[Dim], axis: usize| (axis + dims.len()).checked_sub(ndims).map_or(Dim::from(1), |i| dims[i]);
    let axis = |axis| match (size(a, axis), size(b, axis)) {
        (one, other) | (other, one) if one.is(1) => Ok(other),
        (a, b) => unify(a, b, &otherwise),
    };
    (0..ndims).map(axis).collect()
}

/// The floating-point type that all of `tensors` must have.
pub(crate) fn same_float(name: &'static str, tensors: &[&Tensor]) -> Result<DType> {
    let dtype = tensors[0].dtype();
    let wanted = || tensors.iter().map(|it| it.dtype()).find(|it| it.is_float()).unwrap_or(DType::F32);
    ensure!(dtype.is_float(), DType, name =>
        "expects floats, but its input is {dtype}; {}", advice::for_floats(dtype, wanted()));
    for other in tensors.iter().map(|tensor| tensor.dtype()) {
        ensure!(other == dtype, DType, name => "got {dtype} input with {other} operands; {}",
            if other.is_float() { advice::for_floats(dtype, other) } else { advice::convert("those", dtype) });
    }
    Ok(dtype)
}

/// Refuses a tensor that the allocator would abort the process over.
pub(crate) fn check_memory(shape: &Shape, dtype: DType) -> Result<()> {
    const SURELY_FITS: usize = 1 << 26;
    match shape.numel().get_static().and_then(|count| count.checked_mul(dtype.size_in_bytes())) {
        Some(bytes) if bytes <= SURELY_FITS || can_allocate(bytes) => Ok(()),
        _ => Err(err!(Memory, "a tensor of {shape} {dtype} is too large for this machine's memory")),
    }
}

fn can_allocate(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(bytes).is_ok();
    // An unused allocation would be optimised into a success.
    std::hint::black_box(&probe);
    reserved
}

/// The meaning of `given`, which must be one of the `choices` of a string `option`.
pub(crate) fn one_of<T: Copy>(
    name: &'static str,
    option: &str,
    given: &str,
    choices: &[(&str, T)],
) -> Result<T> {
    choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1).ok_or_else(|| {
        let known: Vec<String> = choices.iter().map(|choice| format!("{:?}", choice.0)).collect();
        err!(Value, name => "got {given:?} for {option}, which must be one of {}", known.join(", "))
    })
}
