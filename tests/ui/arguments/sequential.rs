use layers_core::prelude::*;

fn wrong() -> Result<Sequential> {
    Ok(Sequential::new(Linear::new(2, 2), Relu))
}

fn main() {}
