use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward]
impl Net {
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

fn wrong(net: &Net, x: &Tensor) -> Result<Tensor> {
    net.run(x)
}

fn main() {}
