//! The fine-tuning loop that the examples share.

use std::fs;
use std::path::PathBuf;

use layers_core::prelude::*;

use super::files;

pub const WEIGHTS: &str = "model.safetensors";

#[derive(clap::Args)]
pub struct Tuning {
    /// A new folder for the tuned model, which `--model` then accepts
    #[arg(long, short)]
    pub output: PathBuf,
    /// Passes over the data
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    /// Samples in each step
    #[arg(long, default_value_t = 8)]
    pub batch_size: usize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 5e-5)]
    lr: f64,
    /// Sets the order of the samples, dropout and any new weights
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Tuning {
    /// Seeds, and copies `files` of `model` to the output, so that a bad folder is found before training.
    pub fn prepare(&self, model: &str, files: &[&str]) -> Result<()> {
        seed(self.seed);
        let in_output = |error| Error::from(error).context(self.output.display());
        if self.output.join(WEIGHTS).exists() {
            return Err(Error::other(format!(
                "{} holds a model; choose another output",
                self.output.display()
            )));
        }
        fs::create_dir_all(&self.output).map_err(in_output)?;
        for file in files {
            fs::write(self.output.join(file), files::read_text(&Hub::new(model).file(file)?)?)
                .map_err(in_output)?;
        }
        Ok(())
    }

    pub fn run<M: Module, D: Dataset>(
        &self,
        model: &mut M,
        mut batches: D,
        loss: impl Fn(&M, &D::Item) -> Result<Tensor>,
    ) -> Result<()> {
        let mut optimizer = AdamW::new(self.lr);
        model.train();
        for epoch in 1..=self.epochs {
            let (mut total, mut steps) = (0.0, 0);
            for batch in batches.epoch() {
                let batch = batch?;
                let (value, mut gradients) = model.value_and_grad(|model| loss(model, &batch))?;
                gradients.clip_norm(1.0)?;
                optimizer.step(model, &gradients)?;
                (total, steps) = (total + value.item::<f64>()?, steps + 1);
            }
            println!("epoch {epoch}: loss {:.4}", total / f64::from(steps));
        }
        Ok(())
    }
}
