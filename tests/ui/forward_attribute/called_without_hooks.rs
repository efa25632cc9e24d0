use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward]
impl Net {
    fn forward(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc) + y
    }
}

fn main() {
    let x = Tensor::symbolic([1]);
    let _ = Net { fc: Linear::new(1, 1) }.forward(&x, &x);
}
