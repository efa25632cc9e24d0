//! What every cell can do, and what a layer adds. Each of the two traits names the other.

use std::any::Any;
use std::fmt;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::copy::Copier;
use super::describe::describe;
use super::field::{AnyCell, AsField, Field, View};
use super::layout::before_edit;
use super::walk::{find, find_mut, walk};
use super::{
    Buffer, Gradients, Param, build, call, fingerprint, gradients, modes, reading, surgery, tree, whole,
};
use crate::device::{DType, Device};
use crate::error::Result;
use crate::tensor::{Tensor, Tensors};

/// A cell's structure: its weights and the cells inside it. [`#[derive(Cell)]`](crate::Cell) implements it.
///
/// A *path* names a part by the fields, keys and positions that lead to it, such as `blocks.0.fc.weight`.
/// Tuples, lists and maps of cells are modules too, so `(generator, critic)` trains and saves as one.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a cell", note = "put `#[derive(Cell)]` on it")]
#[located]
pub trait Module: Field + AsField + CopyAsModule {
    /// The constructor call that describes this cell: `Linear(in_features=8, out_features=2, bias=true)`.
    ///
    /// The arguments are those of `#[cell(attrs(..))]`, or else those that [`#[cell_init]`](crate::cell_init) recorded,
    /// or else the fields, apart from weights, modes, streams and skipped ones. A built-in layer shows every option that
    /// is not at its default.
    fn cell_init_args(&self) -> String {
        describe(self.as_field())
    }

    /// The cell that a text like [`cell_init_args`](Self::cell_init_args) describes, with new weights. To get a layer
    /// of any type, `parse` the text into a `Box<dyn Forward>`.
    ///
    /// It runs `new` and any setters, if they have [`#[cell_init]`](crate::cell_init). A cell without recorded
    /// arguments is filled field by field. Options and lazy sizes may be left out.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let conv = Conv2d::from_init_args("Conv2d(3, 8, kernel_size=3, padding=1)")?;
    /// assert_eq!(conv.fingerprint(), Conv2d::new(3, 8, 3).padding(1).fingerprint());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # The text
    ///
    /// | you may | as in |
    /// |---|---|
    /// | give required arguments by position | `Conv2d(3, 8, 3)` |
    /// | leave out options, lazy sizes and `#[cell(default)]` fields | `Linear(out_features=3)`, `Relu` |
    /// | give a setter of one value as an argument, or the reverse | `Conv2d(3, 8, 3, stride=2)`, `Conv2d(3, 8, 3).stride(2)` |
    /// | give one size for all axes of a built-in layer | `MaxPool2d(2)` |
    /// | write as in Python | `True`, `'same'`, `# a comment`, line breaks, a last comma |
    /// | say whose cell a name means | `my_crate.Block(..)`, `layers.Residual(..)` |
    ///
    /// A mistake gives its line and column, and the nearest right name. A text that does not say how its cell was made is
    /// an error, never another model:
    ///
    /// | the cell | its text | mend |
    /// |---|---|---|
    /// | was made by another constructor | has other arguments, or names it: `Block::wide(width=8)` | make that one a setter |
    /// | has a skipped argument | lacks it | write it in, unless `skip` names it |
    /// | has an argument with only `Debug` | | derive `Serialize` and `Deserialize` |
    /// | has weights or `attrs`, and no recorded `new` | | put `#[cell_init]` on `new` |
    /// | shares weights with another | ends in `.share()` | tie them inside a constructor, or save the model |
    /// | was edited, by `set_submodule`, `submodule_mut`, `visit_mut`, LoRA or a norm | ends in `.<edited>` | edit it in a constructor or a setter with `#[cell_init]`, or save the model |
    /// | is generic, and goes in a box | | [`register!`](crate::register!) it |
    ///
    /// Recorded arguments do not follow what your own code assigns to a field. [`as_text`](crate::as_text) refuses such a cell too.
    ///
    /// A text has at most 4 MiB and 64 levels of brackets, and makes at most a million cells, weights and values. Your
    /// own constructors run as they are, with whatever numbers it gives them.
    fn from_init_args(text: &str) -> Result<Self>
    where
        Self: Sized,
    {
        reading::from_text(text)
    }

    /// An argument in [`cell_init_args`](Self::cell_init_args), as its type. One that is a cell is made anew, as a
    /// `Box<dyn Forward>` or a `Box<dyn Module>`.
    fn init_arg<T: DeserializeOwned>(&self, name: &str) -> Result<T>
    where
        Self: Sized,
    {
        reading::argument(&self.cell_init_args(), name)
    }

    /// The cells inside, one a line, as PyTorch prints a module.
    fn tree(&self) -> String {
        tree::tree(self.as_field())
    }

    /// A hash of the structure: cell names, arguments, shapes, dtypes and ties, but not the weights'
    /// values, the mode or what is frozen. It is the same in every process and on every machine.
    ///
    /// It leaves out a `#[cell(default)]` field that holds its default and no weight, so a training run resumes after its
    /// type gains one.
    fn fingerprint(&self) -> u64 {
        fingerprint(self.as_field())
    }

    /// The parameters by path. A tied one appears once, under its first path. One with LoRA or a norm gives the values
    /// that are stored, as in PyTorch, and its layer's own getter gives those that are computed.
    #[doc(alias = "parameters")]
    fn named_parameters(&self) -> IndexMap<String, &Param> {
        whole::named_parameters(self.as_field())
    }

    /// The buffers by path. A tied one appears once, under its first path.
    #[doc(alias = "buffers")]
    fn named_buffers(&self) -> IndexMap<String, &Buffer> {
        whole::named_buffers(self.as_field())
    }

    /// This cell, under `""`, and every cell inside it.
    #[doc(alias("modules", "children", "named_children"))]
    fn named_modules(&self) -> IndexMap<String, &dyn Module> {
        named_modules(self.as_field())
    }

    /// The number of elements in all parameters, frozen or not, with tied ones counted once. A weight
    /// that awaits a lazy size has none yet.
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
    ///
    /// In the cell's own `forward` it is that cell's mode: its `Mode` field's, or else its parameters'. With neither, the call fails.
    #[doc(alias = "training")]
    fn is_training(&self) -> bool {
        modes::asked_of(self.as_field())
    }

    /// Keeps training from changing the parameters and running statistics inside, in either mode. Tied
    /// weights elsewhere are frozen too.
    #[doc(alias = "requires_grad_")]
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
    /// `layer1`, `blocks.*.attn`, `**.bias`. The parts of a weight's norm go with it. It is an error if nothing matches.
    fn freeze_matching(&mut self, pattern: &str) -> Result<()> {
        surgery::set_frozen_matching(self.as_field(), pattern, true)
    }

    /// Undoes [`freeze_matching`](Self::freeze_matching). Dropout beside those parameters is no longer frozen either.
    fn unfreeze_matching(&mut self, pattern: &str) -> Result<()> {
        surgery::set_frozen_matching(self.as_field(), pattern, false)
    }

    /// Draws every parameter and buffer anew from the [`Init`](super::Init) that it was made with. One made
    /// from a tensor keeps its values, and so does a `Standardize`.
    fn reset_parameters(&mut self) {
        whole::reset_parameters(self.as_field());
    }

    /// Has the model's dropout masks, and all else from its [`RandomStream`](crate::RandomStream)s, follow from `seed` from now on.
    /// They are the model's own and are saved with it, so [`seed`](crate::seed) reaches them only at construction.
    #[doc(alias = "manual_seed")]
    fn reseed(&mut self, seed: u64) {
        whole::reseed(self.as_field(), seed);
    }

    /// Converts every floating-point weight to `dtype`, which must be a float type. The statistics of a
    /// `Standardize` stay at least `f32`.
    ///
    /// If a finite value would become infinite, nothing is converted. In a buffer, -1e9 or less is taken for a mask, and may.
    #[doc(alias("to", "float", "double", "half", "bfloat16"))]
    fn set_dtype(&mut self, dtype: DType) -> Result<()> {
        whole::set_dtype(self.as_field(), dtype)
    }

    /// Moves every weight to `device`. Ties hold, and an optimizer's state follows at its next step.
    ///
    /// If the device is absent, is not compiled in or cannot hold a weight, nothing moves.
    #[doc(alias("to", "cuda", "cpu"))]
    fn set_device(&mut self, device: Device) -> Result<()> {
        whole::set_device(self.as_field(), device)
    }

    /// The cell, weight or container of type `T` at `path`.
    #[doc(alias = "get_submodule")]
    fn submodule<T: Module>(&self, path: &str) -> Result<&T>
    where
        Self: Sized,
    {
        find(self, path).ok_or_else(|| surgery::not_found::<T>(self, path))
    }

    /// As [`submodule`](Self::submodule), for editing.
    fn submodule_mut<T: Module>(&mut self, path: &str) -> Result<&mut T>
    where
        Self: Sized,
    {
        self.submodule::<T>(path)?;
        before_edit(self, Some(path));
        Ok(find_mut(self, path).expect("it was just found"))
    }

    /// Puts `layer` at `path`, in place of a layer of its type, a boxed layer or a `None`. For any other
    /// field, assign to [`submodule_mut`](Self::submodule_mut).
    fn set_submodule(&mut self, path: &str, layer: impl Forward) -> Result<()>
    where
        Self: Sized,
    {
        set_submodule(self, path, layer)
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

    /// Calls `visit` with the path of every part of type `T`, innermost first, until it fails. A tied `Param` or `Buffer`
    /// that it has `set` does not come again, but each layer that holds one does.
    #[doc(alias = "apply")]
    fn visit_mut<T: Module>(&mut self, mut visit: impl FnMut(&str, &mut T) -> Result<()>) -> Result<()>
    where
        Self: Sized,
    {
        before_edit(self, None);
        surgery::visit_each_mut(self, &mut visit)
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
    #[doc(alias("clone", "deepcopy"))]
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
    #[doc(alias("backward", "zero_grad", "no_grad"))]
    fn value_and_grad(&self, loss: impl FnOnce(&Self) -> Result<Tensor>) -> Result<(Tensor, Gradients)>
    where
        Self: Sized,
    {
        gradients::differentiate(self, false, Box::new(|| loss(self)))
    }

    /// As [`value_and_grad`](Self::value_and_grad), but parameters that the loss does not use are left
    /// out of the gradients.
    ///
    /// A closure that reads no parameter at all is still an error, unless its loss is zero: the model was called
    /// outside it.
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
        find(self, "")
    }
}

impl fmt::Debug for dyn Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cell_init_args())
    }
}

/// Copies the content of a `Box<dyn Module>`.
pub trait CopyAsModule {
    #[doc(hidden)]
    fn copy_as_module(&self, copier: &mut Copier) -> Box<dyn Module>;
    #[doc(hidden)]
    fn module_type_name(&self) -> &'static str;
}

impl<T: Module> CopyAsModule for T {
    fn copy_as_module(&self, copier: &mut Copier) -> Box<dyn Module> {
        boxed_copy::<T>(self, copier)
    }

    fn module_type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }
}

/// With the box made first, no code is needed to drop the copy.
#[inline(never)]
fn boxed_copy<T: Field>(cell: &T, copier: &mut Copier) -> Box<T> {
    Box::write(Box::new_uninit(), cell.field_copy(copier))
}

/// Gives back as a module what a view holds as an [`AnyCell`].
struct ModuleCast(fn(&dyn Any) -> Option<&dyn Module>);

#[diagnostic::do_not_recommend]
impl<T: Module> AnyCell for T {
    fn module_cast(&self) -> &'static dyn Any {
        fn cast<T: Module>(cell: &dyn Any) -> Option<&dyn Module> {
            Some(cell.downcast_ref::<T>()?)
        }
        &ModuleCast(cast::<T>)
    }
}

#[inline(never)]
fn named_modules(root: &dyn Field) -> IndexMap<String, &dyn Module> {
    let mut modules = IndexMap::new();
    walk(root, &mut |path, _, view| {
        if let View::Cell(cell) = view {
            let ModuleCast(cast) = cell.module.module_cast().downcast_ref().expect("only modules are cells");
            modules
                .entry(path.to_owned())
                .or_insert_with(|| cast(cell.module).expect("a cell is given to the cast of its own type"));
        }
    });
    modules
}

fn set_submodule<L: Forward>(model: &mut dyn Field, path: &str, layer: L) -> Result<()> {
    fn put<T: Field>(model: &mut dyn Field, path: &str, value: T) {
        find_mut(model, path).into_iter().zip([value]).for_each(|(place, value)| *place = value);
    }
    before_edit(model, Some(path));
    if find::<Box<dyn Forward>>(model, path).is_some() {
        put(model, path, layer.into_boxed());
    } else if find::<L>(model, path).is_some() {
        put(model, path, layer);
    } else if find::<Option<L>>(model, path).is_some() {
        put(model, path, Some(layer));
    } else if find::<Option<Box<dyn Forward>>>(model, path).is_some() {
        put(model, path, Some(layer.into_boxed()));
    } else {
        let context =
            "a layer can replace one of its own type, or any in a `Sequential` or a `Box<dyn Forward>`";
        return Err(surgery::not_found::<L>(model, path).context(context));
    }
    Ok(())
}

/// A cell's computation, from `In` to `Out`. Several inputs or outputs are a tuple.
///
/// Implement [`forward`](Self::forward), or have `#[cell(chain)]` write it. To run a cell, use
/// [`call`](Self::call) or [`Tensor::apply`]. An `Option` of a layer is the identity when `None`, and a
/// `Vec` or an array of layers is a chain.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a layer that takes `{In}`",
    label = "this has no `forward` for that input",
    note = "a layer has `#[derive(Cell)]`, and `impl Forward`, `#[forward]` on the `impl` that holds its `forward`, or `#[cell(chain)]`; wrap a closure in `Lambda::new`",
    note = "attention takes its masks with the sequence: `Masked::new(&x).attn_mask(&a).key_padding_mask(&b)`"
)]
#[located]
pub trait Forward<In: Tensors = Tensor, Out: Tensors = Tensor>: Module + CopyAsForward<In, Out> {
    /// The computation. It runs unchanged on real and on symbolic tensors.
    fn forward(&self, input: &In) -> Result<Out>;

    /// Runs [`forward`](Self::forward) with any hooks, and puts the failing layer's path in an error. If
    /// an input is symbolic, no weight is filled and no buffer or random stream changes.
    #[doc(alias = "__call__")]
    fn call(&self, input: &In /* several are `&(a, b)`; a `Result` needs `?` */) -> Result<Out> {
        call::call(self.as_field(), input, &|input| self.forward(input))
    }

    /// Settles every lazy size by one symbolic call, on the shapes and dtypes of `input`. Nothing is computed or
    /// allocated, and after an error nothing has changed.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let mut net = sequential![Conv2d::lazy(8, 3), Flatten, Linear::lazy(10)];
    /// net.build(&Tensor::symbolic(shape!["n", 1, 28, 28]))?;
    /// assert_eq!(net.submodule::<Linear>("2")?.in_features(), 8 * 26 * 26);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// | these are errors | mend |
    /// |---|---|
    /// | calling, saving, exporting or loading weights into a model that is not built | `build` it first |
    /// | a size that follows from an unknown one, as `Linear::lazy` after `Flatten` on `["n", 1, "h", "w"]` | build with numbers for `h` and `w` |
    /// | a lazy layer that the call does not reach | give it its size, or `build` that part first |
    /// | a shared layer that is used at two sizes | give each use its own |
    ///
    /// Before `build`, an unknown size shows as `_` in text, and counts as 0 in getters and in `parameter_count`.
    /// Attention infers `embed_dim`; keys or values of another width still need `kdim` and `vdim`. `build` cannot pass a
    /// `forward` that reads values, as `item` does; a `Trainer` can.
    fn build(&mut self, input: &In) -> Result<()>
    where
        Self: Sized,
    {
        build::build(self, input, &|input| self.call(input).map(drop))
    }

    /// Boxes the layer, in a form that a checkpoint can rebuild where there is one.
    #[doc(hidden)]
    fn into_boxed(self) -> Box<dyn Forward<In, Out>>
    where
        Self: Sized,
    {
        Box::new(self)
    }
}

/// Copies the content of a `Box<dyn Forward>`.
pub trait CopyAsForward<In: Tensors, Out: Tensors> {
    #[doc(hidden)]
    fn copy_as_forward(&self, copier: &mut Copier) -> Box<dyn Forward<In, Out>>;
}

impl<T: Forward<In, Out>, In: Tensors, Out: Tensors> CopyAsForward<In, Out> for T {
    fn copy_as_forward(&self, copier: &mut Copier) -> Box<dyn Forward<In, Out>> {
        boxed_copy::<T>(self, copier)
    }
}

impl<In: Tensors, Out: Tensors> dyn Forward<In, Out> {
    /// This layer as a `T`, if it is one.
    pub fn downcast_ref<T: Module>(&self) -> Option<&T> {
        find(self, "")
    }
}

impl<In: Tensors, Out: Tensors> fmt::Debug for dyn Forward<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cell_init_args())
    }
}
