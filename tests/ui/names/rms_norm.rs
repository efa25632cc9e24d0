use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.apply(&RMSNorm::new(8))
}

fn main() {}
