use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

#[forward]
impl Forward for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

#[forward]
fn alone() {}

#[forward]
impl Net {
    fn foward(&self) {}
}

fn main() {
    alone();
}
