use layers_core::prelude::*;

fn wrong(layer: Linear, x: &Tensor) -> Result<Tensor> {
    x.apply(layer)
}

fn main() {}
