use layers_core::prelude::*;

fn wrong(model: Linear, x: Tensor) -> Result<Tensor> {
    model(&x)
}

fn main() {}
