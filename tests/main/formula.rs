//! `formula!`, and the operands of arithmetic outside it.

use std::f64::consts::PI;

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, values};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

fn failure(message: &str) -> Result<Tensor> {
    Err(Error::new(ErrorKind::Other, message))
}

#[test]
fn a_formula_is_rusts_arithmetic_on_each_element() -> Result<()> {
    macro_rules! cases {
        ($a:ident $b:ident: $($case:expr,)*) => {$(
            let expected = [(1.0, -4.0), (2.0, 8.0)].map(|($a, $b): (f32, f32)| $case);
            let ($a, $b) = (vector(&[1.0, 2.0]), &vector(&[-4.0, 8.0]));
            assert_eq!(values(&formula!($case)?), expected, "{}", stringify!($case));
        )*};
    }
    cases! { a b:
        a + b * a - b / a,
        (a + b) * (a - b),
        a - (b - a),
        -a * -(b + 1.0),
        1.0 / a - 2.0 * b,
        (1.0 - 0.25) * a / (2.0 * -4.0) + b,
        (a - b).abs() + (-a).abs().floor() * b,
    }
    Ok(())
}

#[test]
fn every_kind_of_leaf_is_taken() -> Result<()> {
    let x = vector(&[2.0]);
    let (gain, mean) = (Param::new([1], Init::constant(3.0)), Buffer::new([1], Init::constant(5.0)));
    let (list, pair, twice, result) = ([x.clone()], (x.clone(), 7_u8), &&x, &x * 10);
    assert_eq!(values(&formula!(gain * x - mean + list[0] * pair.0 + twice + *twice + result)?), [29.0]);
    assert_eq!(values(&formula!(&x * &(&x + 1) + gain.share() + Tensor::ones([1]))?), [10.0]);
    let (half, three, count) = (0.5, 3, &4_usize);
    assert_eq!(values(&formula!((half * x + three).square() / count + pair.1 + x.dim(0))?), [12.0]);
    assert_eq!(values(&formula!(gain)?), [3.0]);
    assert_eq!(values(&formula!(x * { three % 2 } + if half > 0.0 { 1 } else { 2 })?), [3.0]);
    Ok(())
}

#[test]
fn numbers_keep_their_precision_and_division_never_rounds() -> Result<()> {
    let (wide, whole) = (Tensor::ones([1])?.to_dtype(DType::F64)?, Tensor::arange(2)?);
    assert_eq!(as_f64(&formula!(wide * (1 / 3) / (2 * PI).sqrt())?), [1.0 / 3.0 / (2.0 * PI).sqrt()]);
    assert_eq!(formula!((1 - 3) * whole + -1)?.to_vec::<i64>()?, [-1, -3]);
    let (zero, large) = (0_usize, i64::MAX);
    assert_eq!((formula!(zero - 1)?, formula!(1 / zero)?), (-1.0, f64::INFINITY));
    assert_eq!(formula!(large + large)?, 2.0 * large as f64);
    assert_eq!(formula!(wide.to_dtype(DType::F16) * (0.5 + 1))?.dtype(), DType::F16);
    Ok(())
}

#[test]
fn sizes_may_be_unknown() -> Result<()> {
    let scaled = |x: &Tensor| formula!(x * -x.dim(0) / (x.dim(0) - 1));
    assert_eq!(values(&scaled(&vector(&[1.0; 3]))?), [-1.5; 3]);
    let x = Tensor::symbolic(shape!["n"]);
    assert_eq!((scaled(&x)?.shape(), scaled(&x)?.dtype()), (shape!["n"], DType::F32));
    assert_eq!(formula!(x / (x.dim(0) + 1).sqrt()).unwrap_err().kind(), ErrorKind::Symbolic);
    Ok(())
}

#[test]
fn a_chain_needs_no_question_mark_but_takes_one() -> Result<()> {
    let x = vector(&[-1.0, 2.0]);
    assert_eq!(values(&formula!((x + x).apply(&Relu).square() + x.apply(&Relu).abs())?), [0.0, 18.0]);
    assert_eq!(values(&formula!((x + x)?.apply(&Relu)?.square()? + (x * 2)?)?), [-2.0, 20.0]);
    assert_eq!(values(&formula!(x.chunk(2, 0)[0] * x.topk(1, 0).0.square())?), [-4.0]);
    assert_eq!(formula!((x * x).sum(..).item::<f32>())?, 5.0);
    assert_eq!(values(&formula!(x.pow(formula!(x * 0 + 2)) + x.detach().abs().unwrap())?), [2.0, 6.0]);
    assert_fails(formula!(x + failure("inner").map_err(|it| it.context("outer")).relu()), &["outer: inner"]);

    let leaves = || -> Result<bool> { Ok(formula!(x + failure("left early")?).is_ok()) };
    assert_fails(leaves(), &["left early"]);
    Ok(())
}

#[derive(Cell)]
struct Two {
    a: Linear,
    b: Linear,
}

#[forward]
impl Two {
    fn forward(&self, x: &Tensor, way: u8) -> Result<Tensor> {
        match way {
            0 => formula!(x.apply(&self.a) + x.apply(&self.b)),
            1 => x.gt(0)?.where_cond(x.apply(&self.a), x.apply(&self.b)),
            _ => x.clamp(x.apply(&self.a), x.apply(&self.b)),
        }
    }
}

#[test]
fn the_first_error_ends_a_formula_and_has_its_own_path() {
    let (two, x) = (Two { a: Linear::new(2, 1), b: Linear::new(3, 1) }, vector(&[0.0]));
    assert_fails(two.run(&x, 0), &["a: Linear(in_features=2"]);
    assert_fails(two.run(&x, 1), &["b: Linear(in_features=3"]);
    assert_fails(two.run(&x, 2), &["b: Linear(in_features=3"]);

    let mut reached = false;
    let mut later = || u8::from(std::mem::replace(&mut reached, true));
    assert_fails(formula!((vector(&[0.0; 2]) + vector(&[0.0; 3])) * later()), &["add cannot broadcast"]);
    assert!(!reached);
}

#[test]
fn a_result_stands_on_either_side_of_a_tensor() -> Result<()> {
    let (a, b) = (vector(&[2.0]), vector(&[8.0]));
    assert_eq!(values(&(&a * &b - &a)?), [14.0]);
    assert_eq!(values(&(&a - &a * &b)?), [-14.0]);
    assert_eq!(values(&((&a + &b) / a.clone())?), [5.0]);
    assert_eq!(values(&a.pow(&a + 1)?.maximum(&b - 1)?), [8.0]);
    assert_fails(failure("left") + &a, &["left"]);
    assert_fails(&a / failure("right"), &["right"]);
    assert_fails(a.masked_fill(&a.gt(0)?, failure("fill")), &["fill"]);
    Ok(())
}

#[test]
fn a_weight_is_an_operand_and_gets_its_gradient() -> Result<()> {
    let (gain, mean, x) =
        (Param::new([1], Init::constant(3.0)), Buffer::new([1], Init::ones()), vector(&[2.0]));
    assert_eq!(values(&(&gain / &x - &mean)?), [0.5]);
    assert_eq!(values(&((1.0 - &gain)? * -&mean)?), [2.0]);
    assert_eq!(values(&x.gt(5)?.where_cond(&mean, &gain)?), [3.0]);
    let (loss, gradients) = gain.value_and_grad(|gain| formula!((gain * gain * x + x * gain).sum(..)))?;
    assert_eq!(loss.item::<f32>()?, 24.0);
    assert_eq!(gradients.iter().map(|(_, it)| values(it)).collect::<Vec<_>>(), [[14.0]]);
    Ok(())
}

#[test]
fn arithmetic_on_a_size_is_the_same_in_a_plan() -> Result<()> {
    let model = Lambda::new(|x| {
        let n = x.dim(0)?;
        formula!(x * (n / (n - 1) - 1) + x.sum(..) / (n * 1e5))
    });
    for (dtype, n) in [(DType::F64, 7), (DType::F32, 100_000), (DType::BF16, 4), (DType::F16, 9)] {
        let x = Tensor::ones([n])?.to_dtype(dtype)?;
        let plan = model.compile(&Tensor::symbolic(shape!["n"]).to_dtype(dtype)?)?;
        let (found, expected) = (plan.call(&x)?, model.call(&x)?);
        assert_eq!((found.dtype(), as_f64(&found)[0]), (dtype, as_f64(&expected)[0]));
    }
    Ok(())
}
