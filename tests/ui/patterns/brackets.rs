use layers_core::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::zeros([2, 6])?;
    rearrange!(x, "n (h d -> n h d", h = 2)?;
    rearrange!(x, "n h) -> n h")?;
    rearrange!(x, "a (b (c d)) -> a b c d")?;
    rearrange!(x, "n (... d) -> n ... d", d = 2)?;
    Ok(())
}
