use layers_core::prelude::*;

fn wrong(model: &Linear, x: &Tensor) -> Result<Tensor> {
    no_grad(|| model.call(x))
}

fn main() {}
