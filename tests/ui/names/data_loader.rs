use layers_core::prelude::*;

fn wrong(data: Pipeline<(Tensor, i64)>) -> Result<()> {
    let _loader = DataLoader::new(data, 32);
    Ok(())
}

fn main() {}
