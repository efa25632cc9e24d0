use layers_core::prelude::*;

fn wrong(loss: &MseLoss, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    loss.call(x, y)
}

fn main() {}
