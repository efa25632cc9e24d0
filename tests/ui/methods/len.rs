use layers_core::prelude::*;

fn wrong(data: Pipeline<(Tensor, i64)>) -> Result<usize> {
    Ok(data.len())
}

fn main() {}
