use layers_core::prelude::*;

fn wrong(model: &Linear, x: &Tensor) -> Result<Tensor> {
    Ok(model.value_and_grad(|| model.call(x)?.sum(..))?.0)
}

fn main() {}
