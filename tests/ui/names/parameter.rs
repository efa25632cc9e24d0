use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Param> {
    Parameter::from_tensor(x)
}

fn main() {}
