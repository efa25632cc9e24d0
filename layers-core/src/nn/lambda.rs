//! A closure as a layer.

use std::sync::Arc;

use crate::{Cell, Forward, Result, Tensor};

type Function = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

/// A closure as a layer: `Lambda::new(|x| x.mean([2, 3]))`.
///
/// No file can hold a closure, so `save` refuses a model with one, while `save_weights` works. A layer that
/// the closure captures is no part of the model, so calling it is an error unless it is frozen and in evaluation.
#[derive(Cell, Clone)]
pub struct Lambda {
    #[cell(skip)]
    function: Arc<Function>,
}

impl Lambda {
    /// The layer whose `forward` is `function`.
    pub fn new(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { function: Arc::new(function) }
    }
}

#[located]
impl Forward for Lambda {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.function)(x)
    }
}

debug_as_init_args!(Lambda);
