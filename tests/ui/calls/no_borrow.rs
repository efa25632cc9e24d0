use layers_core::prelude::*;

fn wrong(model: &Linear, x: Tensor) -> Result<Tensor> {
    model.call(x)
}

fn main() {}
