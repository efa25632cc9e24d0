use layers_core::prelude::*;

fn root(x: &Tensor) -> Result<Tensor> {
    formula!(x.pow(1 / 2))
}

fn main() {
    let _ = root;
}
