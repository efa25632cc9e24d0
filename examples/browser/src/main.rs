//! Trains the page's model, and builds the module that carries it.

mod train;
mod wasm;

use std::error::Error;
use std::path::Path;

use layers_core::prelude::Checkpoint;

fn main() -> Result<(), Box<dyn Error>> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("page");
    let built = page.join("built");
    std::fs::create_dir_all(&built)?;
    train::train()?.save(built.join("digits.safetensors"))?;
    wasm::build("--lib", &built)?;
    println!("Open http://127.0.0.1:8000 after\n    python3 -m http.server -b 127.0.0.1 -d {page:?}");
    Ok(())
}
