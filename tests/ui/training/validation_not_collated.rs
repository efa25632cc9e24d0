use layers_core::prelude::*;

fn wrong(trainer: Trainer<'_, Linear, (Tensor, Tensor)>, data: Pipeline<(Tensor, i64)>) -> Result<()> {
    trainer.validation(data.batch(8)).fit()?;
    Ok(())
}

fn main() {}
