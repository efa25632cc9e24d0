//! `index!`, and a shape's axis from the end.

use layers_core::prelude::*;

use super::traced;
use crate::common::assert_fails;

#[test]
fn a_range_is_the_slice_of_its_axis() -> Result<()> {
    let x = Tensor::arange(4)?;
    let bounds = || (-5..6).chain([isize::MIN, isize::MAX]);
    for (start, end) in bounds().flat_map(|start| bounds().map(move |end| (start, end))) {
        for step in [1, 3, isize::MAX.cast_unsigned()] {
            let expected = x.slice_by(0, start..end, step)?.to_vec::<i64>()?;
            assert_eq!(index!(x[start:end:step])?.to_vec::<i64>()?, expected, "{start}:{end}:{step}");
        }
    }
    Ok(())
}

#[test]
fn a_bound_is_any_expression() -> Result<()> {
    let (x, two, none) = (Tensor::arange(6)?, 2_usize, 0_usize);
    assert_eq!(index!(x[-two - 1:x.dim(0)? - 1,])?.to_vec::<i64>()?, [3, 4]);
    assert_eq!(index!(x[two::two])?.to_vec::<i64>()?, [2, 4]);
    assert_eq!(index!(x[-none:(usize::min(two, 3))])?.to_vec::<i64>()?, [0, 1]);
    assert_eq!(index!((&x * 2)?[-two])?.item::<i64>()?, 8);
    Ok(())
}

#[test]
fn unknown_sizes_become_conditions() -> Result<()> {
    let shape = || shape!["n", "t"];
    assert_eq!(traced(shape(), |x| index!(x[:, None, ::2]))?, ("[n, 1, (t + 1) / 2]".into(), vec![]));
    assert_eq!(traced(shape(), |x| index!(x[:, -3]))?, ("[n]".into(), vec!["t >= 3".into()]));
    assert_eq!(traced(shape(), |x| index!(x[:, :x.dim(0)?]))?.1, [""; 0]);
    assert_eq!(traced(shape(), |x| index!(x[:, -x.dim(0)?:]))?.1, ["n >= 1"]);
    assert_eq!(traced(shape(), |x| index!(x[:, x.dim(0)? - 2:]))?.1, ["n >= 2"]);
    assert_fails(traced(shape(), |x| index!(x[::x.dim(1)?])), &["the step", "`t` is unknown"]);
    Ok(())
}

#[test]
fn bad_indices_are_errors() -> Result<()> {
    let x = Tensor::zeros([2, 3])?;
    assert_fails(index!(x[0, None, 3]), &["axis 1 of [2, 3]", "the index 3 is out of range"]);
    assert_fails(index!(x[..., -4]), &["axis 1 of [2, 3]", "the index -4 is out of range"]);
    assert_fails(index!(x[0, :, 0]), &["too many indices for [2, 3]: 3"]);
    assert_fails(index!(x[::0]), &["a step is at least 1"]);
    assert_fails(index!(x[::-1]), &["`flip`"]);
    assert_fails(index!(x[(isize::MIN)]), &["out of range"]);
    assert_fails(index!(x[(isize::MAX)]), &["out of range"]);
    assert_fails(index!(x[:x.dim(0)? / 0]), &["a division by zero"]);
    Ok(())
}

#[test]
fn a_shape_counts_axes_from_the_end() -> Result<()> {
    let shape = shape!["n", 3];
    assert_eq!([shape.dim(-2)?, shape.dim(-1)?, shape.dim(1)?], [Dim::from("n"), 3.into(), 3.into()]);
    assert_fails(shape.dim(-3), &["axis -3", "[n, 3]"]);
    Ok(())
}
