use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    MSELoss::new().call(&(x.clone(), x.clone()))
}

fn main() {}
