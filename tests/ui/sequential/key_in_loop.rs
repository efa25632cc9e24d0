use layers_core::prelude::*;

fn main() {
    let _ = sequential![for _ in 0..2 { block: Relu }];
}
