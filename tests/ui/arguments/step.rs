use layers_core::prelude::*;

fn wrong(optimizer: &mut AdamW) -> Result<()> {
    optimizer.step()
}

fn main() {}
