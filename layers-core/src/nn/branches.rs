//! Layers that call others side by side, and join their outputs.

use super::Sequential;
use crate::error::{ensure, err};
use crate::module::field::View;
use crate::module::walk::unwrapped;
use crate::tensor::unify_all;
use crate::{Cell, Forward, Result, Tensor};

/// `x + body(x)`.
///
/// ```
/// # use layers_core::prelude::*;
/// let block = Residual::new(sequential![LayerNorm::new(8), Linear::new(8, 8)]);
/// assert!(block.named_parameters().contains_key("body.1.weight"));
/// ```
#[derive(Cell)]
pub struct Residual {
    body: Box<dyn Forward>,
}

impl Residual {
    /// `body` must keep its input's shape.
    pub fn new(body: impl Forward) -> Self {
        Self { body: body.into_boxed() }
    }

    /// The layer whose output is added.
    pub fn body(&self) -> &dyn Forward {
        &*self.body
    }
}

#[located]
impl Forward for Residual {
    /// # Shapes
    /// Any, unchanged.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        add_residual(x, &x.apply(&self.body)?)
    }
}

/// The last step of a [`Residual`], and of a cell with `#[cell(residual)]`.
#[located]
pub fn add_residual(input: &Tensor, output: &Tensor) -> Result<Tensor> {
    add("residual", input, output)
}

/// Gives one input to each of its branches, and concatenates or adds their outputs. A branch has its key as its path.
///
/// ```
/// # use layers_core::prelude::*;
/// let both = Parallel::concat(-1, sequential![wide: Linear::new(4, 6), same: Identity]);
/// assert_eq!(both.call(&Tensor::zeros([3, 4])?)?.shape(), shape![3, 10]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell)]
pub struct Parallel {
    dim: Option<isize>,
    #[cell(flatten)]
    branches: Sequential,
}

impl Parallel {
    /// Concatenates the outputs along `dim`.
    pub fn concat(dim: isize, branches: Sequential) -> Self {
        Self { dim: Some(dim), branches }
    }

    /// Adds the outputs, which must have one shape.
    pub fn sum(branches: Sequential) -> Self {
        Self { dim: None, branches }
    }

    getters! {
        /// The axis of the concatenation, or `None` for a sum.
        dim: Option<isize>;
    }

    /// The branches, with their keys.
    pub fn branches(&self) -> &Sequential {
        &self.branches
    }
}

#[located]
impl Forward for Parallel {
    /// # Shapes
    /// Any that all branches take.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.branches.check_keys()?;
        ensure!(!self.branches.is_empty(), Value, "parallel" => "needs at least one branch");
        let is_list = |only: &dyn Forward| matches!(unwrapped(only.as_field()).field_view(), View::List(items) if items.len() > 1);
        ensure!(self.branches.len() > 1 || !self.branches.iter().any(|it| is_list(it)), Value, "parallel" =>
            "has one branch, a list of layers that run in a row; for a branch each, spread it with `..`, or in a text leave out its brackets; \
             if one is meant, make it a `Sequential`");
        let outputs = self.branches.iter().map(|branch| branch.call(x)).collect::<Result<Vec<_>>>()?;
        match self.dim {
            Some(dim) => Tensor::cat(&outputs, dim),
            None => {
                outputs[1..].iter().try_fold(outputs[0].clone(), |sum, output| add("parallel", &sum, output))
            }
        }
    }
}

/// Broadcasting would hide a branch of the wrong width.
fn add(name: &'static str, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let misfit = || err!(Shape, name => "adds tensors of one shape, but got {} and {}", a.shape(), b.shape());
    unify_all(&a.shape(), &b.shape(), misfit)?;
    a + b
}

debug_as_init_args!(Residual, Parallel);
