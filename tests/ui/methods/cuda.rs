use layers_core::prelude::*;

fn wrong(model: &mut Linear) -> Result<()> {
    model.cuda();
    Ok(())
}

fn main() {}
