use layers_core::prelude::*;

fn main() {
    let _ = sequential_of![(Tensor, Tensor); Relu];
}
