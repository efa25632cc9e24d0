use layers_core::prelude::*;

fn wrong(x: &Tensor, labels: Tensor) -> Result<()> {
    let _right = x.argmax(1)? == labels;
    Ok(())
}

fn main() {}
