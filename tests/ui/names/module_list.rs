use layers_core::prelude::*;

fn wrong(_: ModuleList) -> Result<()> {
    Ok(())
}

fn main() {}
