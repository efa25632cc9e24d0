use layers_core::prelude::*;

fn main() {
    let x = Tensor::symbolic([1]);
    let _ = x.relu() + x.tanh();
    let _ = x.relu() * 2.0;
    let _ = 1.0 - x.relu();
}
