use layers_core::prelude::*;

fn main() {
    let (x, fc) = (Tensor::symbolic([1]), Linear::new(1, 1));
    let _ = formula!(fc * x + x.rleu());
}
