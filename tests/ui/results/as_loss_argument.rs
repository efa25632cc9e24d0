use layers_core::prelude::*;

fn wrong(model: &Linear, x: &Tensor) -> Result<Tensor> {
    mse_loss(&model.call(x), x)
}

fn main() {}
