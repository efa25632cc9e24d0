use layers_core::prelude::*;

#[derive(Cell)]
struct Net {
    fc: Linear,
}

impl Net {
    #[shapes(x: ([n], [n]), scale: [n], y: [self.fc, self.width, Batch] -> ([n], [n]))]
    fn mix(&self, x: &Tensor, y: &Tensor, scale: f64) -> Result<(Tensor, Tensor, f64)> {
        Ok((x.clone(), y.clone(), scale))
    }
}

fn main() {}
