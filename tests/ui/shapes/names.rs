use layers_core::prelude::*;

#[shapes(qeury: [n], key: [..n, h * d], key: [_])]
fn score(query: &Tensor, key: &Tensor) -> Result<Tensor> {
    query * key
}

fn main() {}
