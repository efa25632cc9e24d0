//! Export to ONNX, from the graph that a symbolic call records.
//!
//! `model` picks the nodes and names the ends, `operations` turns each node into ONNX's with a `Builder`,
//! `checks` adds what the call assumed, and `write` streams the result to a file.

mod builder;
mod checks;
mod data;
mod metadata;
mod model;
mod operations;
mod proto;
mod recurrent;
mod sizes;
mod windows;
mod write;

use std::path::Path;

use crate::error::{Result, bail};
use crate::module::{Forward, Module, Trace};
use crate::tensor::{Tensors, field_names};

/// Export to ONNX, for every layer.
///
/// ```
/// # use layers_core::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.onnx");
/// let mut model = sequential![Linear::new(4, 8), Relu];
/// model.eval();
/// model.export_onnx(&Tensor::symbolic(shape!["batch", 4]), &path)?;
/// # Ok::<(), Error>(())
/// ```
///
/// # What the file holds
///
/// | in the model | in the file |
/// |---|---|
/// | each tensor of the input and the output, in order, however they are nested | an input or output: `input`, or `input_0`, `input_1`, ..., unless `OnnxOptions` names them |
/// | a field of a `#[derive(Tensors)]` struct | one of its name: `image`, `meta_age` if nested, `views_0` in a list, or `output_image` if the name is taken |
/// | a `Vocabulary`, `Columns` or `ImageTransform` | metadata: JSON under its path |
/// | a named size | a dynamic axis of that name |
/// | a computed size, such as `width / heads` | arithmetic on the inputs' shapes |
/// | an operation | nodes named by the layer's path, such as `stem.0/Conv` |
/// | a weight | an initializer under its `state_dict` key; a tied one once, under its first |
/// | a plain value in the input, such as a `bool` | no input: the graph is the one for that value |
/// | an `if` or a loop in `forward` | the path that this call took, and a check if that depended on an unknown size |
/// | `Rnn`, `Gru`, `Lstm` | `RNN`, `GRU` and `LSTM`, for any length |
/// | a `KvCache::from_tensors` of symbolic tensors | two inputs, whose length may be dynamic |
/// | what no output depends on | nothing |
///
/// The weights of a model over 2 GB go to a second file, `net.onnx.data`, which must stay beside the first.
/// `OnnxOptions::external_data(true)` asks for that at any size. The second file is no more open than the first, and is
/// deleted by a later export that needs none.
///
/// An export that fails or is killed leaves the old pair or the new. To that end, replacing a pair writes the weights
/// twice: the model refers to `net.onnx.layers-spare.data` while `net.onnx.data` is replaced.
///
/// Arithmetic on `bf16` is done in `f32`, and on `u8` in `i64`. Random numbers are the runtime's own.
///
/// # What is refused
///
/// An error names the operation and the path of its layer.
///
/// | cause | remedy |
/// |---|---|
/// | the model is in training mode | call `eval()` |
/// | `forward` updates a `Buffer` in evaluation mode | update it in training mode only, or `freeze` it |
/// | `forward` reads data, with `item` or `to_vec` | compute with tensors, as `where_cond` does |
/// | `forward` keeps a tensor for its next call | take it as an input and give it back |
/// | `forward` asks `is_symbolic()`, or `get_static()` of an unknown `Dim` | put checks and logging in `if_real` |
/// | `forward` seeds random numbers | draw them in the constructor, into a `Buffer` |
/// | `forward` reads `Padded::lengths` | use `padded.mask().sum(1)?` |
/// | `forward` took two sizes to differ, and an operation needs them equal | give them one name in the input |
/// | a custom `Operation` | write it with tensor operations |
/// | a size from `Dim::map` | use `Dim`'s arithmetic, or make the input's size known |
/// | an unknown size that no input axis gives | make it the size of an axis |
/// | a weight that only a closure holds | make its layer a field |
#[located]
pub trait ExportOnnx<In: Tensors, Out: Tensors>: Forward<In, Out> {
    /// Writes what this computes for tensors of the shapes and dtypes in `input`, whose unknown sizes become
    /// dynamic axes. The model must be in evaluation mode. The graph fails on an input that breaks one of the
    /// [conditions](crate::inspect::Summary::conditions) of this call, or has an index out of range.
    #[doc(alias = "export")]
    fn export_onnx(&self, input: &In, path: impl AsRef<Path>) -> Result<()> {
        self.export_onnx_with(input, path, &OnnxOptions::new())
    }

    /// As [`export_onnx`](Self::export_onnx), with names for the inputs and outputs.
    fn export_onnx_with(&self, input: &In, path: impl AsRef<Path>, options: &OnnxOptions) -> Result<()> {
        if self.is_training() {
            return refuse_training(self.named_modules());
        }
        let (trace, output) = Trace::with_output(self, input)?;
        trace.require_stateless(self, input)?;
        let (graph, weights) =
            model::convert(self.as_field(), &trace, [field_names(input), field_names(&output)], options)?;
        write::write(path.as_ref(), graph, metadata::of(self.as_field())?, &weights, options.external_data)
    }
}

impl<M: Forward<In, Out> + ?Sized, In: Tensors, Out: Tensors> ExportOnnx<In, Out> for M {}

fn refuse_training(cells: crate::IndexMap<String, &dyn Module>) -> Result<()> {
    let mut inner = cells.iter().filter(|(path, _)| !path.is_empty());
    // Where only a part was left in training, such as a layer added after `eval`, that is the one to name.
    let is_partly_in_eval = inner.clone().any(|(_, cell)| !cell.is_training() && cell.parameter_count() > 0);
    let part = inner.rfind(|(_, cell)| is_partly_in_eval && cell.is_training());
    let subject = part.map_or_else(|| "the model".to_owned(), |(path, _)| format!("`{path}`"));
    bail!(
        Value,
        "cannot export to ONNX: {subject} is in training mode, in which dropout is random and batch norm uses each batch's statistics; call `eval()` first"
    )
}

/// Options of [`export_onnx_with`](ExportOnnx::export_onnx_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OnnxOptions {
    input_names: Option<Vec<String>>,
    output_names: Option<Vec<String>>,
    external_data: bool,
}

impl OnnxOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for each tensor of the input, in order. By default that of its field, or else `input`, or `input_0`, `input_1`, ...
    pub fn input_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { input_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// A name for each tensor of the output, in order. By default that of its field, or else `output`, or `output_0`, `output_1`, ...
    pub fn output_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { output_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether to put the weights in a second file, the path with `.data` added, even if the model is under
    /// 2 GB. A larger one always has it.
    pub fn external_data(self, external_data: bool) -> Self {
        Self { external_data, ..self }
    }
}
