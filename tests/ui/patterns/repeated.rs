use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    rearrange!(x, "i i -> i")?;
    einsum!("i j -> i i", x)?;
    rearrange!(x, "... a ... -> a ...")?;
    Ok(())
}
