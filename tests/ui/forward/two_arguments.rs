use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

impl Forward for Net {
    fn forward(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)? + y
    }
}

fn main() {}
