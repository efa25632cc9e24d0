use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward]
impl Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.run(x)
    }

    fn run(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

fn main() {}
