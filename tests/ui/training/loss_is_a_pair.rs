use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Pipeline<(Tensor, Tensor)>) -> Result<()> {
    Trainer::new(model, Sgd::new(0.1), data, |_, (x, y)| Ok((mse_loss(x, y)?, accuracy(x, y)?))).fit()?;
    Ok(())
}

fn main() {}
