use layers_core::prelude::*;

fn wrong(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    x.masked_fill_(mask, 0)
}

fn main() {}
