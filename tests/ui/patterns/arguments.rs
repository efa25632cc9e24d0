use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    let pattern = "a b -> b a";
    rearrange!(x, pattern)?;
    einsum!(x, x, "a b, a b -> a")?;
    einsum!("a b, a b -> a", x)?;
    rearrange!(x.exp(), "a b -> b a")?;
    repeat!()?;
    Ok(())
}
