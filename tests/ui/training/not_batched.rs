use layers_core::prelude::*;

fn wrong(data: Pipeline<(Tensor, i64)>) -> Result<()> {
    let _batches = data.collate();
    Ok(())
}

fn main() {}
