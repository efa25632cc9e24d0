use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Pipeline<(Tensor, Tensor)>) -> Result<()> {
    Trainer::new(model, Sgd::new(0.1), data, |model, x, y| mse_loss(x, y)).fit()?;
    Ok(())
}

fn main() {}
