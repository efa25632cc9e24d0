//! Looking inside a model: summaries, diagrams, hooks and gradient checks. They work on any cell.

mod cost;
mod diagram;
mod drawing;
mod gradient_check;
mod hooks;
mod nan;
mod summary;
mod table;

use indexmap::IndexMap;

pub use diagram::Diagram;
pub use hooks::Hooks;
pub use summary::{Summary, SummaryRow};

use crate::error::Result;
use crate::module::{Forward, Trace};
use crate::tensor::{Tensor, Tensors};

/// Ways to look inside any cell that has a `forward`.
#[located]
pub trait Inspect<In: Tensors, Out: Tensors>: Forward<In, Out> {
    /// A table of the cells, with their output shapes, parameters and multiply-adds.
    ///
    /// Only the shapes of `input` are used, and no weight is filled.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let summary = sequential![Linear::new(8, 4), Relu].summary(&Tensor::symbolic(shape!["n", 8]))?;
    /// assert_eq!((summary.parameter_count(), summary.multiply_adds()), (36, Dim::from("n") * 32));
    /// println!("{summary}");
    /// # Ok::<(), Error>(())
    /// ```
    fn summary(&self, input: &In) -> Result<Summary> {
        Ok(Summary::new(self.as_field(), &Trace::of(self, input)?))
    }

    /// The flow of data through the cells, to be written as Mermaid or DOT. Only the shapes of `input` are used.
    fn diagram(&self, input: &In) -> Result<Diagram> {
        Ok(Diagram::new(self.as_field(), Trace::of(self, input)?))
    }

    /// Calls the model, and also gives the outputs of the cells that match `patterns`, by path.
    ///
    /// Further tensors from one cell, in a tuple or from later calls, are under `path#1`, `path#2` and so
    /// on. Patterns and their errors are those of [`Hooks`].
    fn capture(
        &self,
        input: &In,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(Out, IndexMap<String, Tensor>)> {
        hooks::capture(
            self.as_field(),
            patterns.into_iter().map(|it| it.as_ref().to_owned()).collect(),
            || self.call(input),
        )
    }

    /// Calls the model, and gives the path of the first cell that makes a NaN out of values with none.
    ///
    /// The model's buffers and random streams are left as they were, so the next call draws the same masks. A NaN in `input` is an error.
    #[doc(alias = "detect_anomaly")]
    fn find_nan(&self, input: &In) -> Result<Option<String>> {
        nan::find(self, input)
    }

    /// Compares the gradients of the parameters and the float inputs with finite differences, and fails
    /// with the path of each that differs.
    ///
    /// It works on a copy in `f64`, and tries up to 24 elements and one random direction of each tensor, for each output,
    /// to within `1e-3` of the value plus `1e-5`, or less where the outputs are small. Give random input: at a kink, such as ReLU's at 0, no
    /// gradient is right.
    #[doc(alias = "gradcheck")]
    fn check_gradients(&self, input: &In) -> Result<()> {
        gradient_check::check(self, input)
    }
}

impl<M: Forward<In, Out> + ?Sized, In: Tensors, Out: Tensors> Inspect<In, Out> for M {}
