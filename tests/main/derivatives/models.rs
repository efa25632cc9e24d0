//! Gradients inside a model's `forward` and inside its loss.

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails};
use crate::sequence_support::assert_close;

#[test]
fn a_loss_may_follow_a_step_of_gradient_descent() -> Result<()> {
    let w = Param::new([1], Init::constant(2.0));
    let (loss, gradients) = w.value_and_grad(|w| {
        let (cube, inner) = w.value_and_grad(|w| w.tensor()?.pow(3))?;
        (w.tensor()? - (&inner[""] * 0.25)?)?.square()? + cube
    })?;
    // `(w - 3 w² / 4)² + w³` and its slope.
    assert_eq!((as_f64(&loss), as_f64(&gradients[""])), (vec![9.0], vec![16.0]));
    Ok(())
}

/// The gradient of an energy by its input.
#[derive(Cell)]
pub struct Force {
    pub energy: Sequential,
}

impl Forward for Force {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        grad(x, |x| self.energy.call(x)?.sum(..))
    }
}

#[test]
fn a_forward_that_takes_a_gradient_can_be_symbolic() -> Result<()> {
    let encoder = TransformerEncoderLayer::new(4, 2).dim_feedforward(3);
    let image = sequential![Conv2d::new(3, 2, 3).stride(2), BatchNorm2d::new(2), Relu, MaxPool2d::new(2)];
    let cases = [
        (sequential![Linear::new(3, 4), Tanh, Linear::new(4, 1)], shape!["n", 3]),
        (sequential![encoder, Glu::new(-1)], shape!["n", "t", 4]),
        (sequential![Lstm::new(4, 2)], shape!["n", 3, 4]),
        (image.duplicate(), shape!["n", 3, 9, 9]),
        (sequential![image, AdaptiveAvgPool2d::new(1)], shape!["n", 3, "h", "w"]),
    ];
    for (energy, shape) in cases {
        let (force, x) = (Force { energy }, Tensor::symbolic(&shape));
        assert_eq!(force.call(&x)?.shape(), shape);
        let summary = force.summary(&x)?;
        assert_eq!(summary.parameter_count(), force.parameter_count());
        assert!(summary.to_string().contains("energy"), "{summary}");
    }
    let unrolled = Force { energy: sequential![Lstm::new(4, 2)] };
    assert_fails(unrolled.call(&Tensor::symbolic(shape!["n", "time", 4])), &["`time`", "unknown"]);
    Ok(())
}

fn penalised(critic: &Sequential, (x, y): &(Tensor, Tensor)) -> Result<Tensor> {
    let slopes = grad(x, |x| critic.call(x)?.sum(..))?;
    mse_loss(&critic.call(x)?, y)? + (slopes.norm([1])? - 1)?.square()?.mean(..)?
}

#[test]
fn accumulating_a_gradient_penalty_gives_the_step_of_one_batch() -> Result<()> {
    seed(0);
    let start = sequential![Linear::new(3, 4), Tanh, Linear::new(4, 1)];
    let data = (Tensor::randn([8, 3])?, Tensor::randn([8, 1])?);
    let mut expected = start.duplicate();
    let (_, gradients) = expected.value_and_grad(|critic| penalised(critic, &data))?;
    Sgd::new(0.5).step(&mut expected, &gradients)?;
    for (size, count) in [(8, 1), (4, 2), (3, 3)] {
        let (mut critic, batches) =
            (start.duplicate(), from_tensors(&data.0, &data.1)?.batch(size).collate());
        Trainer::new(&mut critic, Sgd::new(0.5), batches, penalised).accumulate(count).quiet(true).fit()?;
        let found = critic.state_dict()?;
        expected.state_dict()?.iter().for_each(|(path, weight)| assert_close(&found[path], weight, 1e-6));
    }
    Ok(())
}
