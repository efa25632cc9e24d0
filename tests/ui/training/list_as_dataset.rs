use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Vec<Tensor>) -> Result<()> {
    Trainer::new(model, Sgd::new(0.1), data, |model, x: &Tensor| model.call(x)).fit()?;
    Ok(())
}

fn main() {}
