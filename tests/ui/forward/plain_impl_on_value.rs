use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

impl Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

fn wrong(net: Net, x: &Tensor) -> Result<Tensor> {
    net.call(x)
}

fn main() {}
