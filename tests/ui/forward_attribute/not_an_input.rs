use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

struct Options;

#[forward]
impl Net {
    fn forward(&self, x: &Tensor, _options: &Options) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

fn main() {}
