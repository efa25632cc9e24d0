use layers_core::prelude::*;

fn wrong() -> Result<Sgd> {
    Ok(SGD::new(0.1))
}

fn main() {}
