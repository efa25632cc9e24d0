use layers_core::prelude::*;

#[shapes(x: [n])]
struct Net;

#[shapes(x: [n])]
fn show(x: &Tensor) {
    println!("{x}");
}

#[shapes(x: [n])]
fn copy(x: &Tensor) -> Tensor {
    x.clone()
}

fn main() {}
