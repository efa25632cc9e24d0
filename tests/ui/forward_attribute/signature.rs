use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward(rn = step)]
impl Net {
    fn new() -> Self {
        Self { fc: Linear::new(1, 1) }
    }

    fn forward(&mut self, x: &mut Tensor, _more: &[&Tensor], _scale: impl Into<f64>) -> Tensor {
        x.clone()
    }
}

fn main() {
    let _ = Net::new();
}
