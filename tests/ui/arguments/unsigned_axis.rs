use layers_core::prelude::*;

fn wrong(x: &Tensor, axis: usize) -> Result<Tensor> {
    x.mean(axis)
}

fn main() {}
