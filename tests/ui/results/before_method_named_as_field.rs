use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
    relu: Relu,
}

impl Forward for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.fc.call(x).relu()
    }
}

fn main() {}
