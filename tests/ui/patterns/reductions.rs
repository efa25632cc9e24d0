use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    reduce!(x, "a b -> a")?;
    reduce!(x, "a b -> a", maen)?;
    reduce!(x, "a b -> a", "max")?;
    reduce!(x, "a b -> a", var)?;
    reduce!(x, "a b -> a", sum(1))?;
    Ok(())
}
