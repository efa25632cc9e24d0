use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    rearrange!(x, "n (h d) -> n h d")?;
    rearrange!(x, "n (heads d) -> n heads d", head = 2)?;
    rearrange!(x, "n (h d) -> n h d", h = 2, h = 3)?;
    rearrange!(x, "n (h d) -> n h d", h = 2.0)?;
    Ok(())
}
