use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Vec<f32>> {
    x.detach().numpy()
}

fn main() {}
