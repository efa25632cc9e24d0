//! Inference plans. The PyTorch cases and every model that is exported are compared with their plans too.

mod calls;
mod drawn;
mod rewrites;

use layers_core::prelude::*;

use crate::onnx_support::check_plan;

type Formula = Box<dyn Fn(&Sequential, &Tensor) -> Result<Tensor> + Send + Sync>;

/// Some layers, and any code that uses them.
#[derive(Cell)]
struct Written {
    #[cell(flatten)]
    layers: Sequential,
    #[cell(skip)]
    formula: Option<std::sync::Arc<Formula>>,
}

impl Forward for Written {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.formula.as_ref().expect("it has one")(&self.layers, x)
    }
}

fn written(
    layers: Sequential,
    formula: impl Fn(&Sequential, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Written {
    let mut model = Written { layers, formula: Some(std::sync::Arc::new(Box::new(formula))) };
    model.eval();
    model
}

/// A batch norm in evaluation mode whose four weights all matter.
fn trained_norm(channels: usize) -> Result<BatchNorm2d> {
    let mut norm = BatchNorm2d::new(channels);
    norm.call(&(Tensor::randn([2, channels, 3, 3])? * 3 + Tensor::scalar(2_f32))?)?;
    norm.named_parameters().values().for_each(|it| it.fill(Init::uniform(0.5, 1.5)));
    norm.eval();
    Ok(norm)
}

/// What each step of the plan does, once that is checked on random inputs of `sizes`.
fn steps(model: &impl Forward, symbolic: Shape, sizes: &[&[usize]]) -> Result<Vec<String>> {
    let runs = sizes.iter().map(|&sizes| Tensor::randn(sizes)).collect::<Result<Vec<_>>>()?;
    let text = check_plan(model, &Tensor::symbolic(symbolic), &runs)?.to_string();
    let work = |row: &str| {
        row.split_once("  ").and_then(|it| it.1.trim_start().split("  ").next()).map(str::to_owned)
    };
    Ok(text.lines().filter_map(work).collect())
}
