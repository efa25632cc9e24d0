use layers_core::prelude::*;

fn wrong() -> Result<LeakyRelu> {
    Ok(LeakyRelu::new(0.2))
}

fn main() {}
