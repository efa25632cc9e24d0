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
    pub(crate) fn for_data(batches: &Pipeline<(Tensor, Tensor)>, classes: usize) -> Result<Self> {
        let fitted = Standardize::fit(&batches.clone().map(|(inputs, _)| inputs.flatten(1, -1)))?;
        let model = Self::new(fitted.num_features(), classes);
        model.mean.set(&fitted.mean().tensor()?)?;
        model.spread.set(&fitted.std().tensor()?)?;
        Ok(model)
    }
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ((x.flatten(1, -1)? - self.mean.tensor()?)? / self.spread.tensor()?)?.apply(&self.layers)
    }
}
