use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    rearrange!(x, "batch width -> widht batch")?;
    rearrange!(x, "a b -> a c")?;
    reduce!(x, "a (b 2) -> a b 2", sum)?;
    repeat!(x, "h w -> c h w")?;
    einsum!("a b -> ... a", x)?;
    Ok(())
}
