use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Pipeline<(Tensor, i64)>) -> Result<()> {
    Trainer::new(model, Sgd::new(0.1), data.batch(8), |model, (x, y)| cross_entropy(&model.call(x)?, y))
        .fit()?;
    Ok(())
}

fn main() {}
