use layers_core::prelude::*;

fn main() {
    let _ = sequential![..Relu];
}
