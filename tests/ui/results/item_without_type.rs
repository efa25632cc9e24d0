use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<()> {
    println!("{}", x.item()?);
    Ok(())
}

fn main() {}
