use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.reshape([x.size(0), 10])
}

fn main() {}
