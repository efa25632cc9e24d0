use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.float()? / 255
}

fn main() {}
