use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    rearrange!(x, "a b")?;
    rearrange!(x, "a b -> b a -> a b")?;
    rearrange!(x, "a, b -> b a")?;
    rearrange!(x, "größe b -> größe*b")?;
    rearrange!(x, "a .. -> .. a")?;
    repeat!(x, "a b -> a 2b")?;
    repeat!(x, "a b -> a b 0")?;
    reduce!(x, "a _ -> a", sum)?;
    rearrange!(x, "")?;
    Ok(())
}
