use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.sum()
}

fn main() {}
