//! A physics-informed network: it learns `u'' + k² u = 0` with `u(0) = 0` and `u'(0) = k` from the equation alone.
//! The exact solution is `sin(k x)`.
//!
//! `cargo run --release --example pinn`

use layers_core::prelude::*;

const K: f64 = 4.0;
const STEPS: usize = 600;

/// `count` points from 0 to 1, one a row.
fn points(count: usize) -> Result<Tensor> {
    (Tensor::arange(count)? / (count - 1))?.unsqueeze(1)
}

/// How far `u` is from meeting the equation at `x`, and its two conditions.
fn loss(u: &Sequential, x: &Tensor) -> Result<Tensor> {
    // Each row of the output depends on its own point alone, so the gradient of their sum holds every slope.
    let slope = |x: &Tensor| grad(x, |x| u.call(x)?.sum(..));
    let curvature = grad(x, |x| slope(x)?.sum(..))?;
    let equation = ((curvature / (K * K))? + u.call(x)?)?.square()?.mean(..)?;

    let origin = Tensor::zeros([1, 1])?;
    let conditions = (u.call(&origin)?.square()? + ((slope(&origin)? / K)? - 1)?.square()?)?;
    equation + conditions.sum(..)?
}

fn main() -> Result<()> {
    seed(0);
    let mut u = sequential![Linear::new(1, 16), Tanh, Linear::new(16, 16), Tanh, Linear::new(16, 1)];
    let (mut optimizer, x) =
        (Adam::new(0.02).betas((0.9, 0.95)).schedule(CosineAnnealingLr::new(STEPS)), points(32)?);
    for step in 1..=STEPS {
        let (loss, gradients) = u.value_and_grad(|u| loss(u, &x))?;
        optimizer.step(&mut u, &gradients)?;
        if step % 100 == 0 {
            println!("step {step:4}: loss {:.1e}", loss.item::<f32>()?);
        }
    }

    let x = points(200)?;
    let error = (u.call(&x)? - (&x * K)?.sin()?)?.abs()?.max(..)?.item::<f32>()?;
    println!("largest error against sin({K} x): {error:.4}");
    if error < 0.01 { Ok(()) } else { Err(Error::other("the network did not find the solution")) }
}
