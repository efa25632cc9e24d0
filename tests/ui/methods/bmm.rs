use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.bmm(x)
}

fn main() {}
