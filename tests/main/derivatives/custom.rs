//! Higher derivatives of a user's `Operation`.

use layers_core::prelude::*;

use super::case::{check, unary};
use super::vector;
use crate::common::{as_f64, assert_fails};

/// `exp(x²)`, whose backward pass reads the input, the output and the gradient.
struct Bump<const IS_DIFFERENTIABLE: bool>;

impl<const IS_DIFFERENTIABLE: bool> Operation for Bump<IS_DIFFERENTIABLE> {
    const NAME: &str = "bump";
    const IS_DIFFERENTIABLE: bool = IS_DIFFERENTIABLE;

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs[0].clone())
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        inputs[0].square()?.exp()
    }

    fn backward(&self, inputs: &[Tensor], output: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(((gradient * output)? * (&inputs[0] * 2)?)?)])
    }
}

#[test]
fn a_differentiable_backward_pass_gives_every_order() -> Result<()> {
    check(&[unary(|x| Tensor::custom(Bump::<true>, &[&x.tanh()?]))]);
    let second = |x: &Tensor| hessian(x, |x| Tensor::custom(Bump::<true>, &[x]));
    assert_eq!(as_f64(&hessian(&vector(&[0.0]), second)?), [12.0]);
    Ok(())
}

#[test]
fn any_other_gives_the_first_order_and_then_an_error() -> Result<()> {
    let (x, e) = (vector(&[1.0]), 1_f64.exp());
    let bump = |x: &Tensor| Tensor::custom(Bump::<false>, &[x]);
    assert_eq!(as_f64(&jacobian(&x, bump)?), [2.0 * e]);
    assert_fails(hessian(&x, bump), &["bump", "IS_DIFFERENTIABLE"]);
    assert_fails(jvp(&x, &x, bump), &["bump", "IS_DIFFERENTIABLE"]);
    assert_fails(grad(&x, |x| x + grad(x, bump)?), &["bump", "IS_DIFFERENTIABLE"]);
    assert_eq!(as_f64(&grad(&x, |x| x * grad(x, bump)?.detach())?), [2.0 * e]);
    assert_eq!(as_f64(&grad(&x, |w| w * grad(&x, bump)?)?), [2.0 * e]);
    Ok(())
}

#[test]
fn an_operation_cannot_hide_a_tensor_that_needs_a_gradient() -> Result<()> {
    struct Times(Tensor);
    impl Operation for Times {
        const NAME: &str = "times";
        fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
            Ok(inputs[0].clone())
        }
        fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
            &inputs[0] * &self.0
        }
        fn backward(&self, _: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some((gradient * &self.0)?)])
        }
    }
    let x = Tensor::scalar(3_f32);
    crate::common::assert_fails(
        grad(&x, |x| Tensor::custom(Times(x.clone()), &[x])),
        &["none of its inputs"],
    );
    assert_eq!(grad(&x, |x| Tensor::custom(Times(x.detach()), &[x]))?.item::<f32>()?, 3.0);
    Ok(())
}
