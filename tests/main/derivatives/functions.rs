//! `grad`, `vjp`, `jvp`, `jacobian` and `hessian`, against closed forms.

use layers_core::prelude::*;

use super::{Function, vector};
use crate::common::{as_f64, assert_fails, assert_near};
use crate::sequence_support::assert_close;

fn derivative(order: usize, function: Function, x: &Tensor) -> Result<Tensor> {
    if order == 0 { function(x) } else { grad(x, |x| derivative(order - 1, function, x)?.sum(..)) }
}

#[test]
fn the_first_four_orders_match_closed_forms() -> Result<()> {
    let (sin, cos, e) = (0.5_f64.sin(), 0.5_f64.cos(), 0.5_f64.exp());
    let cases: [(Function, [f64; 4]); 6] = [
        (Tensor::sin, [cos, -sin, -cos, sin]),
        (Tensor::log, [2.0, -4.0, 16.0, -96.0]),
        (|x| x.pow(3), [0.75, 3.0, 6.0, 0.0]),
        (|x| x * x.exp()?, [1.5 * e, 2.5 * e, 3.5 * e, 4.5 * e]),
        (|x| x.relu()?.pow(4), [0.5, 3.0, 12.0, 24.0]),
        (
            |x| {
                let x = x.reshape([1, 1, 1])?;
                x.conv1d(&x, None, ConvOptions::new())?.matmul(&x)?.linear(&x.squeeze(0)?, None)
            },
            [0.5, 3.0, 12.0, 24.0],
        ),
    ];
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5)] {
        let x = vector(&[0.5]).to_dtype(dtype)?;
        for (function, expected) in cases {
            let found = (1..=4).map(|order| derivative(order, function, &x)?.item::<f64>());
            assert_near("orders", &found.collect::<Result<Vec<_>>>()?, &expected, tolerance);
        }
    }
    Ok(())
}

#[test]
fn nested_gradients_keep_their_levels_apart() -> Result<()> {
    let at = vector(&[3.0]);
    assert_eq!(as_f64(&grad(&at, |x| x * grad(x, |y| x + y)?)?), [1.0]);
    assert_eq!(as_f64(&grad(&at, |x| x * grad(x, |y| x * y)?)?), [6.0]);
    assert_eq!(as_f64(&grad(&at, |x| grad(&at, |y| x * y.square()?))?), [6.0]);
    assert_eq!(as_f64(&grad(&at, |x| x * &at)?), [3.0]);
    let mut escaped = None;
    grad(&at, |x| Ok(escaped.insert(x.square()?).clone()))?;
    assert_eq!(as_f64(&grad(&at, |x| x * escaped.unwrap())?), [9.0]);
    Ok(())
}

#[test]
fn a_gradient_has_the_form_of_its_input() -> Result<()> {
    #[derive(Tensors)]
    struct Input {
        pair: (Tensor, Tensor),
        unused: Option<Tensor>,
        counts: Tensor,
        scale: i64,
    }
    let x = vector(&[1.0, 2.0]);
    let unused = Some(Tensor::ones([3])?.to_dtype(DType::F16)?);
    let input = Input { pair: (x.clone(), x), unused, counts: Tensor::arange(2)?, scale: 3 };
    let found = grad(&input, |it| (((&it.pair.0 * it.scale)? + (&it.pair.1 * &it.counts)?)?).sum(..))?;
    assert_eq!((as_f64(&found.pair.0), as_f64(&found.pair.1)), (vec![3.0; 2], vec![0.0, 1.0]));
    assert_eq!(found.counts.to_vec::<i64>()?, [0, 0]);
    assert_eq!(found.unused.map(|it| (it.dtype(), as_f64(&it))), Some((DType::F16, vec![0.0; 3])));
    Ok(())
}

/// `(a, b)` to `(a b, a², 3 b)`.
fn curve(x: &Tensor) -> Result<Tensor> {
    let [a, b] = x.chunk_array(0)?;
    Tensor::cat(&[(&a * &b)?, a.square()?, (b * 3)?], 0)
}

#[test]
fn products_with_a_jacobian_match_it() -> Result<()> {
    let x = vector(&[2.0, 5.0]);
    let whole = jacobian(&x, curve)?;
    assert_eq!((whole.sizes()?, as_f64(&whole)), (vec![3, 2], vec![5.0, 2.0, 4.0, 0.0, 0.0, 3.0]));
    let (y, pulled) = vjp(&x, &vector(&[1.0, 10.0, 100.0]), curve)?;
    assert_eq!((as_f64(&y), as_f64(&pulled)), (vec![10.0, 4.0, 15.0], vec![45.0, 302.0]));
    assert_eq!(as_f64(&jvp(&x, &vector(&[1.0, 10.0]), curve)?.1), [25.0, 4.0, 30.0]);
    assert_eq!(as_f64(&hessian(&x, |x| curve(x)?.sum(..))?), [2.0, 1.0, 1.0, 0.0]);
    assert_eq!(jacobian(&x, |x| x.narrow(0, 0, 0))?.sizes()?, [0, 2]);
    Ok(())
}

#[test]
fn results_may_repeat_be_constant_or_hold_integers() -> Result<()> {
    let (x, ones) = (vector(&[2.0, 5.0]), vector(&[1.0, 1.0]));
    let several = |x: &Tensor| Ok([x.clone(), x.clone(), ones.clone(), x.argsort(0, true)?]);
    let (_, changes) = jvp(&x, &ones, several)?;
    assert_eq!(changes.each_ref().map(as_f64), [[1.0; 2], [1.0; 2], [0.0; 2], [0.0; 2]]);
    assert_eq!(as_f64(&vjp(&x, &[(); 4].map(|()| ones.clone()), several)?.1), [2.0; 2]);
    Ok(())
}

#[test]
fn they_nest_in_one_another() -> Result<()> {
    let (x, v) = (vector(&[2.0]), vector(&[10.0]));
    let power = |x: &Tensor| x.pow(4);
    assert_eq!(as_f64(&jvp(&x, &v, |x| grad(x, power))?.1), [480.0]);
    assert_eq!(as_f64(&vjp(&x, &v, |x| grad(x, power))?.1), [480.0]);
    assert_eq!(as_f64(&jvp(&x, &v, |x| Ok(jvp(x, &v, power)?.1))?.1), [4800.0]);
    assert_eq!(as_f64(&jacobian(&x, |x| hessian(x, power))?), [48.0]);
    assert_eq!(as_f64(&grad(&x, |x| Ok(jvp(x, x, power)?.1))?), [128.0]);
    assert_eq!(as_f64(&grad(&v, |v| Ok(jvp(&x, v, power)?.1))?), [32.0]);
    assert_eq!(as_f64(&grad(&v, |v| Ok(vjp(&x, v, power)?.1))?), [32.0]);
    assert_eq!(as_f64(&grad(&x, |x| Ok(vjp(x, &v, power)?.0))?), [32.0]);
    Ok(())
}

#[test]
fn all_passes_see_one_dropout_mask() -> Result<()> {
    seed(0);
    let (dropout, ones) = (Dropout::new(0.5), Tensor::ones([16])?);
    let (kept, change) = jvp(&ones, &ones, |x| dropout.call(x))?;
    assert!(as_f64(&kept).contains(&0.0) && as_f64(&kept).contains(&2.0));
    assert_close(&change, &kept, 0.0);
    let mut kept = ones.clone();
    let curvature = hessian(&ones, |x| {
        kept = dropout.call(x)?;
        (&kept * x)?.sum(..)
    })?;
    assert_close(&curvature, &((Tensor::eye(16)? * kept)? * 2)?, 0.0);
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    let x = vector(&[2.0, 5.0]);
    assert_fails(grad(&x, curve), &["one float", "[3]", "sum(..)"]);
    assert_fails(hessian(&x, curve), &["one float", "[3]"]);
    assert_fails(grad(&x, |x| x.argmax(0)), &["one float", "i64"]);
    assert_fails(grad(&Tensor::arange(2)?, |x| x.sum(..)), &["grad", "floats", "to_dtype"]);
    assert_fails(vjp(&x, &x, curve), &["vjp", "cotangent", "[3]", "[2]"]);
    assert_fails(jvp(&x, &vector(&[1.0]), curve), &["jvp", "tangent", "[2]", "[1]"]);
    assert_fails(jvp(&x, &x, |x| x.gt(0)), &["jvp", "floats"]);
    assert_fails(jacobian(&x, |x| x.gt(0)), &["jacobian", "bool"]);
    assert_fails(jacobian(&Tensor::symbolic(shape!["n"]), Tensor::sin), &["jacobian", "n"]);
    assert_fails(grad(&x, |x| grad(x, |x| x.reshape([3]))), &["reshape"]);
    assert_eq!(as_f64(&grad(&x, |x| x.square()?.sum(..))?), [4.0, 10.0]);
    Ok(())
}

#[test]
fn a_parameter_is_not_set_to_a_tensor_whose_gradient_would_be_lost() -> Result<()> {
    let (target, x) = (Param::new([2], Init::zeros()), Tensor::ones([2])?);
    let through = |given: &Tensor| target.set(given).and_then(|()| target.tensor()?.sum(..));
    assert_fails(grad(&x, through), &["would be lost", "detach"]);
    assert_eq!(as_f64(&grad(&x, |x| x.sum(..)? * through(&x.detach())?)?), [2.0; 2]);
    // A start that depends on the data, and a teacher that follows its student.
    let student = Param::new([2], Init::ones());
    let model = (student.share(), target.share());
    let both = || student.tensor()?.sum(..)? * through(&student.tensor()?)?;
    assert_eq!(as_f64(&model.value_and_grad(|_| both())?.1["1"]), [2.0; 2]);
    target.share().freeze();
    assert_eq!(as_f64(&model.value_and_grad(|_| both())?.1["0"]), [2.0; 2]);
    Ok(())
}

#[test]
fn a_result_from_outside_the_closure_is_refused() -> Result<()> {
    let x = Tensor::ones([2])?;
    let outside = x.square()?;
    assert_fails(grad(&x, |_| outside.sum(..)), &["computes nothing from its argument", "inside"]);
    assert_fails(jacobian(&x, |_| Ok(outside.clone())), &["computes nothing from its argument"]);
    let flat: [fn(&Tensor) -> Result<Tensor>; 3] = [
        |x| x.gt(0)?.to_dtype(DType::F32)?.sum(..),
        |x| x.detach().sum(..),
        |x| grad(x, |x| x.sum(..))?.sum(..),
    ];
    for function in flat {
        assert_eq!(grad(&x, function)?.to_vec::<f32>()?, [0.0; 2]);
    }
    assert_eq!(jacobian(&x, |x| Ok(x.clone()))?.to_vec::<f32>()?, [1.0, 0.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn a_masked_logarithm_has_no_gradient_where_it_is_masked() -> Result<()> {
    let x = Tensor::from_vec(vec![-1.0, 2.0], [2])?;
    let slopes = grad(&x, |x| x.gt(0)?.where_cond(x.log2()?, 0)?.sum(..))?.to_vec::<f64>()?;
    assert!(slopes[0] == 0.0 && (slopes[1] - 0.5 / 2_f64.ln()).abs() < 1e-12, "{slopes:?}");
    Ok(())
}
