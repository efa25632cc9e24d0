//! The model for samples that are no images, such as the rows of a table.

use layers_core::prelude::*;

#[derive(Cell)]
pub(crate) struct Mlp {
    /// Columns come in any unit. As buffers, their means and spreads are saved with the model.
    mean: Buffer,
    spread: Buffer,
    layers: Sequential,
    init_args: InitArgs,
}

impl Mlp {
    #[cell_init]
    fn new(features: usize, classes: usize) -> Self {
        let (mean, spread) = (Buffer::new([features], Init::zeros()), Buffer::new([features], Init::ones()));
        let hidden = [(features, 256), (256, 128)];
        let layers =
            sequential![for (from, to) in hidden { Linear::new(from, to), Relu }, Linear::new(128, classes)];
        Self { mean, spread, layers, init_args }
    }

    /// A model that standardises each feature by its values in `batches`.
    pub(crate) fn for_data(batches: &impl Dataset<Item = (Tensor, Tensor)>, classes: usize) -> Result<Self> {
        let mean_of = |statistic: &dyn Fn(Tensor) -> Result<Tensor>| {
            let (mut sum, mut count) = (Tensor::scalar(0.0), 0);
            for batch in batches.samples(0)? {
                let rows = batch?.0.flatten(1, -1)?.to_dtype(DType::F64)?;
                count += rows.sizes()?[0];
                sum = (sum + statistic(rows)?.sum(0)?)?;
            }
            sum / count
        };
        let mean = mean_of(&Ok)?;
        let spread = mean_of(&|rows| (rows - &mean)?.pow(2))?.sqrt()?;

        let model = Self::new(mean.sizes()?[0], classes);
        model.mean.set(&mean)?;
        // A constant column has no spread to divide by.
        model.spread.set(&spread.gt((mean.abs()? * 1e-9)?)?.where_cond(&spread, 1)?)?;
        Ok(model)
    }
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ((x.flatten(1, -1)? - self.mean.tensor()?)? / self.spread.tensor()?)?.apply(&self.layers)
    }
}
