use layers_core::prelude::*;

#[shapes(x [n], y: [.., 1.5, n ^ 2, ..], z = [n] -> n)]
fn add(x: &Tensor, y: &Tensor, z: &Tensor) -> Result<Tensor> {
    x + y + z
}

fn main() {
    let _ = add;
}
