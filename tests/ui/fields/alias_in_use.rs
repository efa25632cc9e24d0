use layers_core::prelude::*;

#[derive(Cell)]
#[cell(removed(head))]
struct Net {
    #[cell(alias = "head")]
    body: Linear,
    head: Linear,
}

fn main() {}
