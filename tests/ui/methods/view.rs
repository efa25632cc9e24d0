use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.view([-1, 784])
}

fn main() {}
