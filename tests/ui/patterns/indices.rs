use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    index!(x, 0)?;
    index!(x[.., 1..])?;
    index!(x[..., 0, ...])?;
    index!(x[0, , 1])?;
    index!(x[1:usize::MAX])?;
    index!(x[:, Dim::from(1)])?;
    index!(x[:, &x])?;
    Ok(())
}
