//! Operations on values at their edges. The expected ones are PyTorch's.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

#[test]
fn the_weight_of_a_loss_loses_no_gradient() -> Result<()> {
    let (x, y) = (Tensor::from_vec(vec![0.5_f32, 2.0], [2])?, Tensor::ones([2])?);
    let focal = |weight: fn(&Tensor) -> Tensor| {
        grad(&x, |x| BceWithLogitsLoss::new().weight(&weight(x))?.call(&(x.clone(), y.clone())))
    };
    assert_fails(focal(Tensor::clone), &["gradient would be lost", "`detach`"]);
    focal(Tensor::detach).map(drop)
}

#[test]
fn a_point_at_infinity_is_the_farthest() -> Result<()> {
    let points = Tensor::from_vec(vec![f32::INFINITY, 0.0, 3.0, 4.0], [2, 2])?;
    assert_eq!(values(&Tensor::zeros([1, 2])?.cdist(&points, 2.0)?), [f32::INFINITY, 5.0]);
    Ok(())
}

#[test]
fn a_grid_of_nan_shows_in_what_is_sampled() -> Result<()> {
    let grid = Tensor::from_vec(vec![f32::NAN, 0.0, 0.0, 0.0, 9.0, 0.0], [1, 1, 3, 2])?;
    let sampled = values(&Tensor::ones([1, 1, 2, 2])?.grid_sample(&grid, "bilinear", "zeros", false)?);
    assert!(sampled[0].is_nan() && sampled[1..] == [1.0, 0.0], "{sampled:?}");
    Ok(())
}

#[test]
fn a_divisor_is_not_rounded_to_a_half() -> Result<()> {
    let x = Tensor::from_vec(vec![1_f32, 0.5], [2])?.to_dtype(DType::F16)?;
    assert_eq!(values(&x.floor_divide(0.1)?.to_dtype(DType::F32)?), [9.0, 4.0]);
    Ok(())
}

#[test]
fn joining_both_kinds_of_half_keeps_their_values() -> Result<()> {
    let (far, fine) = (
        Tensor::full([1], 65536.0)?.to_dtype(DType::BF16)?,
        Tensor::full([1], 1001.0)?.to_dtype(DType::F16)?,
    );
    let joined = Tensor::cat(&[far, fine], 0)?;
    assert_eq!((joined.dtype(), joined.to_vec::<f32>()?), (DType::F32, vec![65536.0, 1001.0]));
    Ok(())
}

#[test]
fn a_scattered_mean_of_halves_and_a_resize_under_autocast_are_computed_in_f32() -> Result<()> {
    let (values, places) =
        (Tensor::full([5000], 30.0)?.to_dtype(DType::F16)?, Tensor::zeros([5000])?.to_dtype(DType::I64)?);
    let mean = values.new_full([1], 0.0)?.scatter_reduce(0, &places, &values, "mean", false)?;
    assert_eq!((mean.dtype(), mean.item::<f32>()?), (DType::F16, 30.0));

    let (resize, image) = (ImageTransform::new().resize(5, 7), Tensor::rand([1, 9, 11])?);
    assert_eq!(
        autocast(DType::BF16, || resize.call(&image))?.to_vec::<f32>()?,
        resize.call(&image)?.to_vec::<f32>()?
    );
    Ok(())
}

#[test]
fn the_higher_derivatives_of_log_sigmoid_do_not_overflow() -> Result<()> {
    fn derivative(order: usize, x: &Tensor) -> Result<Tensor> {
        if order == 0 { x.log_sigmoid() } else { grad(x, |x| derivative(order - 1, x)?.sum(..)) }
    }
    let x = (Tensor::arange(40)?.to_dtype(DType::F32)? - 55)?;
    for order in 2..5 {
        assert!(values(&derivative(order, &x)?).iter().all(|it| it.abs() < 1e-4), "order {order}");
    }
    Ok(())
}

#[test]
fn a_finite_fill_stays_finite_in_any_float() -> Result<()> {
    let hidden = Tensor::ones([2])?.gt(0)?;
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let scores = Tensor::zeros([2])?.to_dtype(dtype)?;
        for filled in [
            scores.masked_fill(&hidden, -100_000)?,
            scores.masked_fill(&hidden, f32::MIN)?,
            hidden.where_cond(f64::MIN, &scores)?,
        ] {
            assert_eq!(filled.softmax(0)?.to_dtype(DType::F32)?.to_vec::<f32>()?, [0.5; 2], "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn a_tangent_is_not_paired_with_another_key() {
    let map = |keys: [&str; 2]| IndexMap::from(keys.map(|it| (it.to_owned(), Tensor::scalar(1_f32))));
    for (own, given) in [(["a", "b"], ["b", "a"]), (["0", "1"], ["1", "0"]), (["a", "b"], ["c", "a"])] {
        assert_fails(jvp(&map(own), &map(given), |it| &it[0] * 2), &["in the order of the input"]);
    }
    let with = |plain: Option<i64>| (plain, Tensor::scalar(1_f32), Vec::from_iter(plain));
    let (_, change) = jvp(&with(Some(4)), &with(None), |it| &it.1 * 2).unwrap();
    assert_eq!(change.item::<f32>().unwrap(), 2.0);
}

#[test]
fn a_plain_float_is_not_given_as_its_own_derivative() {
    let x = Tensor::scalar(2_f32);
    assert_fails(grad(&(x.clone(), 0.5_f64), |(x, k)| x * *k), &["plain float", "`Tensor::scalar`"]);
    assert_fails(jvp(&x, &x, |x| Ok((x.square()?, 3_f32))), &["plain float in the closure's result"]);
}

#[test]
fn a_constant_column_has_no_spread() -> Result<()> {
    for (value, dtype) in [(3.3, DType::F32), (0.1, DType::F32), (0.1, DType::F64), (3.3, DType::BF16)] {
        let column = (Tensor::ones([1000, 1])?.to_dtype(dtype)? * value)?;
        let table = Tensor::cat(&[column.clone(), Tensor::arange(1000)?.unsqueeze(1)?.to_dtype(dtype)?], 1)?;
        let spreads = table.std(0, 1)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
        assert!(spreads[0] == 0.0 && (spreads[1] / 288.82 - 1.0).abs() < 1e-2, "{spreads:?}");
    }
    Ok(())
}
