use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Pipeline<(Tensor, Tensor)>) -> Result<()> {
    Trainer::new(model, Sgd::new(0.1), data, |model, (x, _)| model.call(x)?.item::<f32>()).fit()?;
    Ok(())
}

fn main() {}
