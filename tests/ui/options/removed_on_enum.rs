use layers_core::prelude::*;

#[derive(Cell)]
#[cell(removed(old))]
enum Block {
    Plain(Linear),
}

fn main() {}
