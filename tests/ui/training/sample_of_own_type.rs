use layers_core::prelude::*;

struct Sample;

fn wrong(data: Pipeline<Sample>) -> Result<()> {
    let _batches = data.batch(8).collate();
    Ok(())
}

fn main() {}
