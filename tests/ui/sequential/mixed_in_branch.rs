use layers_core::prelude::*;

fn main() {
    let _ = sequential![act: Relu, if true { Tanh }];
}
