use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    #[cell(alias)]
    body: Linear,
}

fn main() {}
