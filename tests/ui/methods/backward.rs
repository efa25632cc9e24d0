use layers_core::prelude::*;

fn wrong(loss: Tensor) -> Result<()> {
    loss.backward()?;
    Ok(())
}

fn main() {}
