//! Arguments, unknown sizes, errors and the order of products.

use layers_core::prelude::*;

use super::traced;
use crate::common::{assert_fails, values};

#[test]
fn operands_are_borrowed_and_evaluated_once() -> Result<()> {
    let (x, weight, mut calls) = (Tensor::ones([2, 3])?, Param::new([3], Init::constant(2.0)), 0);
    let mut counted = || {
        calls += 1;
        x.exp()?.log()?.round()
    };
    let (reference, buffer) = (&x, Buffer::new([2], Init::ones()));
    let y = einsum!("i j, i j, i j, j, i -> i", x, reference, counted()?, weight, &buffer,)?;
    assert_eq!((values(&y), calls), (vec![6.0; 2], 1));

    let (_, gradients) = weight.value_and_grad(|weight| einsum!("i j, j ->", x, weight))?;
    assert_eq!(gradients.get("").map(values), Some(vec![2.0; 3]));
    Ok(())
}

#[test]
fn a_name_may_be_any_word_and_a_pattern_may_come_through_a_macro() -> Result<()> {
    macro_rules! pooled {
        ($x:expr, $pattern:literal, $how:expr, $size:expr) => {
            reduce!($x, $pattern, $how, in = $size)
        };
    }
    assert_eq!(values(&pooled!(Tensor::ones([6])?, "(größe_2\tin)->größe_2", sum, 1 + 2)?), [3.0; 2]);
    Ok(())
}

#[test]
fn a_group_takes_its_sizes_from_other_tensors() -> Result<()> {
    let (a, b, c) = (Tensor::ones([12])?, Tensor::ones([6])?, Tensor::ones([2])?);
    assert_eq!(einsum!("(k j), (j i), i -> i j k", a, b, c)?.shape(), shape![2, 3, 4]);
    assert_eq!(
        einsum!("(i i), i -> i", Tensor::arange(4)?, c.to_dtype(DType::I64)?)?.to_vec::<i64>()?,
        [0, 3]
    );
    Ok(())
}

#[test]
fn unknown_sizes_become_conditions() -> Result<()> {
    let (shape, conditions) = traced(shape!["n", "w"], |x| rearrange!(x, "n (h d) -> h n d", h = 4))?;
    assert_eq!((&*shape, conditions), ("[4, n, w / 4]", vec!["4 * (w / 4) == w".to_owned()]));
    let (shape, conditions) = traced(shape!["n", "m"], |x| einsum!("i j, j k -> i k", x, x))?;
    assert_eq!((&*shape, conditions), ("[n, m]", vec!["m == n".to_owned()]));

    let (shape, conditions) = traced(shape!["n", "t", 8], |x| {
        let merged = rearrange!(x, "n t c -> (n t) c")?;
        repeat!(merged, "(n t) c -> n t k c", n = x.dim(0)?, k = x.dim(1)?)
    })?;
    assert_eq!((&*shape, conditions), ("[n, t, t, 8]", vec!["n >= 1".to_owned()]));
    Ok(())
}

#[test]
fn an_error_shows_the_pattern_with_its_sizes() -> Result<()> {
    let x = Tensor::zeros([2, 5, 10])?;
    let error = rearrange!(x, "... t (h d) -> ... h t d", h = 3).expect_err("3 does not divide 10");
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_eq!(
        error.message(),
        "rearrange!(\"... t (h d) -> ... h t d\") of [2, 5, 10], as \"...=[2] t=5 (h=3 d) -> ...=[2] h=3 t=5 d\": \
         `(h d)` needs a multiple of 3, but got 10"
    );
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_errors() -> Result<()> {
    let (x, row) = (Tensor::zeros([2, 6])?, Tensor::zeros([1, 6])?);
    assert_fails(rearrange!(x, "a b c -> c b a"), &["3 axes for [2, 6], which has 2"]);
    assert_fails(rearrange!(x, "a b c ... -> ... c b a"), &["at least 3 axes"]);
    assert_fails(rearrange!(x, "1 b -> b"), &["`1` needs an axis of size 1, but got 2"]);
    assert_fails(rearrange!(row, "a b -> b a", a = 3), &["`a` is both 3 and 1"]);
    assert_fails(
        rearrange!(x, "a (b c) -> a b c", b = 2, c = 2),
        &["`(b c)` needs an axis of size 4, but got 6"],
    );
    assert_fails(reduce!(x, "a 4 -> a", sum), &["`4` is both 4 and 6"]);
    assert_fails(einsum!("i j, j k -> i k", x, x), &["[2, 6] and [2, 6]", "i=2 j=6", "`j` is both 6 and 2"]);
    assert_fails(einsum!("..., ... -> ...", x, x.t()?), &["an axis of `...` is both 2 and 6"]);
    assert_fails(einsum!("i i -> i", row), &["`i` is both 1 and 6"]);
    assert_fails(einsum!("ij,ij->", x, x), &["spaces must separate their names"]);
    Ok(())
}

#[test]
fn bad_sizes_and_types_are_errors() -> Result<()> {
    let (x, empty) = (Tensor::zeros([2, 6])?, Tensor::zeros([0])?);
    assert_fails(rearrange!(x, "a (b c) -> a b c", b = -1), &["`b`", "negative"]);
    assert_fails(rearrange!(empty, "(b c) -> b c", b = 0), &["leaves `c` open"]);
    assert_fails(rearrange!(x, "a (b c d) -> a b c d", b = 1_usize << 40, c = 1_usize << 40), &["overflow"]);
    assert_fails(repeat!(x, "a b -> (a k) b", k = usize::MAX), &["`k`", "overflow"]);
    assert_fails(repeat!(x, "a b -> (a k) b", k = 1_usize << 50), &["repeat!", "memory"]);
    assert_fails(reduce!(empty, "a ->", max), &["reduce!", "nothing to choose from"]);
    assert_fails(reduce!(x, "a b -> a", |x, axes| x.sum_keepdim(axes)), &["must give [2], but gave [2, 1]"]);
    assert_fails(einsum!("a b, a b -> a", x, x.to_dtype(DType::F64)?), &["f32 and f64", "to_dtype"]);
    assert_fails(einsum!("a b, a b -> a", x.gt(0)?, x.gt(0)?), &["floats or i64"]);
    Ok(())
}

#[test]
fn a_dot_product_of_halves_is_rounded_once() -> Result<()> {
    let half = |values: [f32; 2]| Tensor::from_vec(values.to_vec(), [2])?.to_dtype(DType::F16);
    let dot = einsum!("i, i ->", half([300.0, 300.0])?, half([300.0, -299.0])?)?;
    assert_eq!((dot.dtype(), dot.to_dtype(DType::F32)?.item::<f32>()?), (DType::F16, 300.0));
    Ok(())
}

fn multiply_adds(function: fn(&Tensor) -> Result<Tensor>) -> Result<Dim> {
    Ok(Lambda::new(function).summary(&Tensor::symbolic([100, 100]))?.multiply_adds())
}

#[test]
fn products_go_in_a_cheap_order() -> Result<()> {
    let three = multiply_adds(|m| einsum!("i j, j k, k -> i", m, m, index!(m[0])?))?;
    assert_eq!(three, 2 * 100 * 100);
    let seven =
        multiply_adds(|m| einsum!("a b, d e, b c, g, f g, c d, e f -> a", m, m, m, index!(m[0])?, m, m, m))?;
    assert_eq!(seven, 6 * 100 * 100);
    // The first two are the cheapest pair, at 200, but leave 1,100 more.
    let searched = multiply_adds(|m| {
        einsum!("a b, b c, c d -> a d", index!(m[:10, :2])?, index!(m[:2, :10])?, index!(m[:10, :11])?)
    })?;
    assert_eq!(searched, 2 * 10 * 11 + 10 * 2 * 11);
    Ok(())
}
