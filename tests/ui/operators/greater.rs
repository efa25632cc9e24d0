use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<()> {
    let _mask = x > 0.0;
    Ok(())
}

fn main() {}
