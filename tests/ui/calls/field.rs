use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

impl Forward for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.fc(x)
    }
}

fn main() {}
