use layers_core::prelude::*;

fn wrong(model: &Linear) -> Result<AdamW> {
    Ok(AdamW::new(model, 1e-3))
}

fn main() {}
