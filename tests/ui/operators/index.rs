use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x[0].relu()
}

fn main() {}
