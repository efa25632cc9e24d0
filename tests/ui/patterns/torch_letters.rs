use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    einsum!("ij,kj->ik", x, x)?;
    einsum!("...ij,...ij->...", x, x)?;
    Ok(())
}
