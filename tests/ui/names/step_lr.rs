use layers_core::prelude::*;

fn wrong() -> Result<Sgd> {
    Ok(Sgd::new(0.1).schedule(StepLR::new(10)))
}

fn main() {}
