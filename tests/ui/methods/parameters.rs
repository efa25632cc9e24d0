use layers_core::prelude::*;

fn wrong(model: &Linear) -> Result<usize> {
    Ok(model.parameters().len())
}

fn main() {}
