use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward]
impl Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.fc(x)?.relu()
    }
}

fn main() {}
