use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

impl Forward for Net {
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

fn main() {}
