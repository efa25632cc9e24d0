use layers_core::prelude::*;

fn wrong(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    x.relu().apply(layer)
}

fn main() {}
