use layers_core::prelude::*;

fn wrong(optimizer: &mut AdamW) -> Result<()> {
    optimizer.zero_grad();
    Ok(())
}

fn main() {}
