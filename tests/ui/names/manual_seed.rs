use layers_core::prelude::*;

fn wrong() -> Result<()> {
    manual_seed(0);
    Ok(())
}

fn main() {}
