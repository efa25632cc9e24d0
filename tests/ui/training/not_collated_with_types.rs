use layers_core::prelude::*;

fn wrong(model: &mut Linear, data: Pipeline<(Tensor, i64)>) -> Result<()> {
    let loss = |model: &Linear, (x, y): &(Tensor, Tensor)| cross_entropy(&model.call(x)?, y);
    Trainer::new(model, Sgd::new(0.1), data.batch(8), loss).fit()?;
    Ok(())
}

fn main() {}
