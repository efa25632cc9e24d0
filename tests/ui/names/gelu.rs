use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.apply(&GELU)
}

fn main() {}
