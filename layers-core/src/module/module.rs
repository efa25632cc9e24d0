//! What every cell can do.

use std::any::Any;
use std::fmt;

use indexmap::IndexMap;

use super::copy::{Copier, CopyAsModule};
use super::field::Field;
use super::walk::{self, walk};
use super::{
    Buffer, Forward, Gradients, Param, fingerprint, gradients, init_args, modes, surgery, tree, whole,
};
use crate::device::{DType, Device};
use crate::error::Result;
use crate::tensor::Tensor;

/// A cell's structure: its weights and the cells inside it. [`#[derive(Cell)]`](crate::Cell) implements it.
///
/// A *path* names a part by the fields, keys and positions that lead to it, such as `blocks.0.fc.weight`.
/// Tuples, lists and maps of cells are modules too, so `(generator, critic)` trains and saves as one.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a cell", note = "put `#[derive(Cell)]` on it")]
pub trait Module: Field + CopyAsModule {
    /// The constructor call that describes this cell: `Linear(in_features=8, out_features=2, bias=true)`.
    fn cell_init_args(&self) -> String {
        init_args::describe(self.as_field())
    }

    /// The cells inside, one a line, as PyTorch prints a module.
    fn tree(&self) -> String {
        tree::tree(self.as_field())
    }

    /// A hash of the structure: cell names, arguments, shapes, dtypes and ties, but not the weights'
    /// values, the mode or what is frozen. It is the same in every process and on every machine.
    fn fingerprint(&self) -> u64 {
        fingerprint(self.as_field())
    }

    /// The parameters by path. A tied one appears once, under its first path.
    fn named_parameters(&self) -> IndexMap<String, &Param> {
        whole::named_parameters(self.as_field())
    }

    /// The buffers by path. A tied one appears once, under its first path.
    fn named_buffers(&self) -> IndexMap<String, &Buffer> {
        whole::named_buffers(self.as_field())
    }

    /// This cell, under `""`, and every cell inside it.
    fn named_modules(&self) -> IndexMap<String, &dyn Module> {
        whole::named_modules(self.as_field())
    }

    /// The number of elements in all parameters, frozen or not, with tied ones counted once.
    fn parameter_count(&self) -> usize {
        whole::parameter_count(self.as_field())
    }

    /// The values of all parameters and buffers, with a tied one under each of its paths. Later training
    /// does not change them.
    fn state_dict(&self) -> Result<IndexMap<String, Tensor>> {
        whole::state_dict(self.as_field())
    }

    /// Puts every cell inside in training mode, as a new model is.
    fn train(&mut self) {
        modes::set_training(self.as_field(), true);
    }

    /// Puts every cell inside in evaluation mode: dropout is off, and batch norm uses its running statistics.
    fn eval(&mut self) {
        modes::set_training(self.as_field(), false);
    }

    /// Whether any part is in training mode. A cell with no parameter and no [`Mode`](super::Mode) has no
    /// such part.
    fn is_training(&self) -> bool {
        modes::is_training(self.as_field())
    }

    /// Keeps training from changing the parameters and running statistics inside, in either mode. Tied
    /// weights elsewhere are frozen too.
    fn freeze(&mut self) {
        surgery::set_frozen(self.as_field(), &|_| true, true);
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&mut self) {
        surgery::set_frozen(self.as_field(), &|_| true, false);
    }

    /// Freezes the weights whose path, or whose cell's path, matches `pattern`.
    ///
    /// In a pattern `*` is any text within one part of the path, and `**` is any number of parts:
    /// `layer1`, `blocks.*.attn`, `**.bias`. It is an error if nothing matches.
    fn freeze_matching(&mut self, pattern: &str) -> Result<()> {
        surgery::set_frozen_matching(self.as_field(), pattern, true)
    }

    /// Undoes [`freeze_matching`](Self::freeze_matching).
    fn unfreeze_matching(&mut self, pattern: &str) -> Result<()> {
        surgery::set_frozen_matching(self.as_field(), pattern, false)
    }

    /// Draws every parameter and buffer anew from the [`Init`](super::Init) that it was made with. One made
    /// from a tensor keeps its values.
    fn reset_parameters(&mut self) {
        whole::reset_parameters(self.as_field());
    }

    /// Converts every floating-point weight to `dtype`, which must be a float type.
    fn set_dtype(&mut self, dtype: DType) -> Result<()> {
        whole::set_dtype(self.as_field(), dtype)
    }

    /// Moves every weight to `device`. Ties hold, and an optimizer's state follows at its next step.
    ///
    /// If the device is absent, is not compiled in or cannot hold a weight, nothing moves.
    fn set_device(&mut self, device: Device) -> Result<()> {
        whole::set_device(self.as_field(), device)
    }

    /// The cell, weight or container of type `T` at `path`.
    fn submodule<T: Module>(&self, path: &str) -> Result<&T>
    where
        Self: Sized,
    {
        walk::find(self, path).ok_or_else(|| walk::not_found::<T>(self, path))
    }

    /// As [`submodule`](Self::submodule), for editing.
    fn submodule_mut<T: Module>(&mut self, path: &str) -> Result<&mut T>
    where
        Self: Sized,
    {
        self.submodule::<T>(path)?;
        Ok(walk::find_mut(self, path).expect("it was just found"))
    }

    /// Puts `layer` at `path`, in place of a layer of its type, a boxed layer or a `None`. For any other
    /// field, assign to [`submodule_mut`](Self::submodule_mut).
    fn set_submodule(&mut self, path: &str, layer: impl Forward) -> Result<()>
    where
        Self: Sized,
    {
        surgery::set_submodule(self, path, layer)
    }

    /// Every part of type `T`, by path.
    fn submodules<T: Module>(&self) -> IndexMap<String, &T>
    where
        Self: Sized,
    {
        let mut found = IndexMap::new();
        walk(self, &mut |path, field, _| {
            found.extend((field as &dyn Any).downcast_ref().map(|it| (path.to_owned(), it)))
        });
        found
    }

    /// Calls `visit` with the path of every part of type `T`, innermost first, until it fails.
    fn visit_mut<T: Module>(&mut self, mut visit: impl FnMut(&str, &mut T) -> Result<()>) -> Result<()>
    where
        Self: Sized,
    {
        surgery::visit_mut(self, "", &mut visit)
    }

    /// A cell with the same weights and mode: changing, freezing or switching one does so to both.
    #[must_use]
    fn share(&self) -> Self
    where
        Self: Sized,
    {
        self.field_copy(&mut Copier::new(false))
    }

    /// An independent copy, with equal weights, the same ties inside it, and new random streams.
    #[must_use]
    fn duplicate(&self) -> Self
    where
        Self: Sized,
    {
        self.field_copy(&mut Copier::new(true))
    }

    /// Runs `loss`, which must give one number, and finds its gradient for each parameter that is not frozen.
    ///
    /// A parameter that gets none is an error, and so is a loss that depends on one that was read on another thread.
    /// The closure may call [`grad`](crate::grad) or `value_and_grad`, whose results are then differentiated too.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let w = Param::new([2], Init::constant(3.0));
    /// let (loss, grads) = w.value_and_grad(|w| w.tensor()?.pow(2)?.sum(..))?;
    /// assert_eq!((loss.item::<f32>()?, grads[""].to_vec::<f32>()?), (18.0, vec![6.0, 6.0]));
    /// # Ok::<(), Error>(())
    /// ```
    fn value_and_grad(&self, loss: impl FnOnce(&Self) -> Result<Tensor>) -> Result<(Tensor, Gradients)>
    where
        Self: Sized,
    {
        gradients::differentiate(self, false, Box::new(|| loss(self)))
    }

    /// As [`value_and_grad`](Self::value_and_grad), but parameters that the loss does not use are left
    /// out of the gradients.
    fn value_and_grad_allow_unused(
        &self,
        loss: impl FnOnce(&Self) -> Result<Tensor>,
    ) -> Result<(Tensor, Gradients)>
    where
        Self: Sized,
    {
        gradients::differentiate(self, true, Box::new(|| loss(self)))
    }
}

impl dyn Module {
    /// This cell as a `T`, if it is one.
    pub fn downcast_ref<T: Module>(&self) -> Option<&T> {
        walk::find(self, "")
    }
}

impl fmt::Debug for dyn Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cell_init_args())
    }
}
