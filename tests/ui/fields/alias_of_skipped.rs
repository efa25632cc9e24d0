use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    #[cell(skip, alias = "old")]
    cache: u8,
}

fn main() {}
