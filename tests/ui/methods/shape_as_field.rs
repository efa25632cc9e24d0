use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Dim> {
    Ok(x.shape[0])
}

fn main() {}
