//! Saving and loading models and weights.
//!
//! Any supported file opens as an `Archive` of entries, whose data is read only on demand and never
//! mapped. `fit` matches those to a model's weights, and `saved` adds the metadata that rebuilds a model.

#![cfg_attr(
    not(target_pointer_width = "64"),
    expect(dead_code, reason = "some of it serves only PyTorch's files")
)]

mod archive;
mod checksums;
mod compact;
mod content;
mod derived;
mod entry;
mod fit;
mod frozen;
mod header;
mod lora;
pub(crate) mod meanings;
mod open;
mod options;
mod renamings;
mod report;
mod saved;
mod settings;
mod shards;
#[cfg_attr(not(target_pointer_width = "64"), path = "torch/absent.rs")]
mod torch;
mod version;
mod witness;
mod write;

use std::path::Path;

use indexmap::IndexMap;

use archive::Archive;
pub(crate) use frozen::{base_checksums, noting_changes};
pub use options::LoadOptions;
pub use report::LoadReport;
pub(crate) use saved::{Extras, Saved, save_resumable};
pub(crate) use witness::{Witness, note_end_of_run, note_start_of_run, require_unedited};
use write::Target;
#[cfg(feature = "hub")]
pub(crate) use {open::WEIGHT_FILES, shards::shard_names};

use crate::error::Result;
use crate::module::walk::weights;
use crate::module::{Forward, Module, modes, require_no_lost_gradient};
use crate::tensor::Tensor;

/// Saving and loading, for every cell.
///
/// Saving replaces a file in one step, so a failure leaves the old one whole. A load that fails leaves the
/// model as it was.
///
/// ```
/// # use layers_core::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let model = sequential![Linear::new(4, 8), Relu];
/// model.save(&path)?;
/// assert_eq!(Sequential::load(&path)?.fingerprint(), model.fingerprint());
///
/// let mut first_layer = Linear::new(4, 8);
/// first_layer.load_weights_with(&path, &LoadOptions::new().strip_prefix("0"))?;
/// # Ok::<(), Error>(())
/// ```
#[located]
pub trait Checkpoint: Module {
    /// Writes the weights and the structure, from which [`load`](Self::load) rebuilds the model, as one
    /// safetensors file. A model that could not be rebuilt, such as one with a closure or with a value in a
    /// skipped field that states no `default`, is refused.
    ///
    /// | refused | remedy |
    /// |---|---|
    /// | a skipped field whose value would be lost, or that has no default, such as a closure | do not skip it, or write `#[cell(skip, default)]` or `default = ..` |
    /// | a boxed layer that is generic, or whose input or output is not one tensor | paste the [`register!`](crate::register!) lines that the error gives, or call `register` before saving and loading |
    /// | two boxed types of one name or `alias` in one crate | `#[cell(name = "..")]` on one |
    /// | a `#[cell(arg)]` value that does not read back as it was written | mend its serde attributes; for a `Some(None)`, use an enum or a plain field |
    /// | a `Dim` or `Shape` field that holds a formula, or a map's key that does not parse back from its text | store a number or a name; mend `FromStr` |
    /// | more than 256 levels of cells, boxes and containers (a `Sequential` is three) | nest less |
    ///
    /// A file names each cell's crate, which decides between types of one name. Where it cannot,
    /// `register::<path::to::Block>("Block")` says which is meant.
    ///
    /// Saving writes a temporary file beside the target, syncs it and renames it. It has the old file's group and
    /// permissions. A full disk or a kill leaves the old file whole; a later save in that folder clears what a kill left.
    /// Equal models give equal bytes.
    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        saved::save(self.as_field(), Target::File(path.as_ref()))
    }

    /// Writes the [`state_dict`](Module::state_dict) alone, as a safetensors file.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        write::write(Target::File(path.as_ref()), &self.state_dict()?, saved::of_weights(self.as_field())?)
    }

    /// Rebuilds a model that [`save`](Self::save) wrote. No constructor runs.
    fn load(path: impl AsRef<Path>) -> Result<Self>
    where
        Self: Sized,
    {
        Saved::open(path.as_ref())?.build()
    }

    /// Sets every weight from any file that [`read_tensors`] reads. Keys, shapes and dtypes must all
    /// match, or one error lists the misfits. If Layers wrote the file, so must the settings that say how a built-in layer reads
    /// its weights: `num_heads`, `num_groups`, `nonlinearity`, `norm_first`, and a rotary `dim` and `interleaved`.
    ///
    /// Unless the model or the file is in evaluation mode, call `eval()` or `train()` before predicting with dropout
    /// or batch norm: the call is an error otherwise. Training needs neither.
    ///
    /// One key of a tied weight is enough, and several must hold equal values. `num_batches_tracked` may be a float, or absent, as it
    /// is from old PyTorch files, and so may the factors of a LoRA that is still zero.
    ///
    /// A new model's weights are not filled first, so loading into one needs its size plus the file's largest tensor. A
    /// model that has been used keeps its old weights until all the new ones are read, and needs twice its size. The file
    /// is read, never mapped, and may be changed or deleted afterward.
    fn load_weights(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.load_weights_with(path, &LoadOptions::new()).map(drop)
    }

    /// As [`load_weights`](Self::load_weights), for a file whose keys, layouts or dtypes differ.
    fn load_weights_with(&mut self, path: impl AsRef<Path>, options: &LoadOptions) -> Result<LoadReport> {
        Saved::open(path.as_ref())?.load(self.as_field(), options)
    }

    /// The bytes that [`save`](Self::save) would write.
    ///
    /// This and the other methods on bytes need no file system, so they work in a browser, and a program can carry its
    /// model with `include_bytes!`.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let model = Linear::new(4, 8);
    /// let bytes = model.to_bytes()?;
    /// assert_eq!(Linear::from_bytes(&bytes)?.fingerprint(), model.fingerprint());
    /// # Ok::<(), Error>(())
    /// ```
    fn to_bytes(&self) -> Result<Vec<u8>> {
        write::in_memory(&|target| saved::save(self.as_field(), target))
    }

    /// The bytes that [`save_weights`](Self::save_weights) would write.
    fn weights_to_bytes(&self) -> Result<Vec<u8>> {
        write::in_memory(&|target| {
            write::write(target, &self.state_dict()?, saved::of_weights(self.as_field())?)
        })
    }

    /// As [`load`](Self::load), from the bytes of a file. They need no alignment.
    fn from_bytes(bytes: &[u8]) -> Result<Self>
    where
        Self: Sized,
    {
        Saved::of_model_bytes(bytes)?.build()
    }

    /// As [`load_weights_with`](Self::load_weights_with), from the bytes of a file.
    fn load_weights_from_bytes(&mut self, bytes: &[u8], options: &LoadOptions) -> Result<LoadReport> {
        Saved::of_bytes(bytes)?.load(self.as_field(), options)
    }

    /// As [`load_weights`](Self::load_weights), from tensors in memory. Those do not tell a `num_heads` or the alpha of LoRA, so
    /// such settings are not compared.
    fn load_state_dict(&mut self, tensors: &IndexMap<String, Tensor>) -> Result<()> {
        if tensors.values().any(Tensor::has_gradient) {
            for it in weights(self.as_field()).iter().filter(|it| it.is_param) {
                tensors.get(&it.path).map_or(Ok(()), |tensor| require_no_lost_gradient(it.slot, tensor))?;
            }
        }
        fit::load(self.as_field(), &Archive::of_tensors(tensors)?, &LoadOptions::new())?;
        modes::unsettle(self.as_field(), false);
        Ok(())
    }
}

impl<M: Module + ?Sized> Checkpoint for M {}

/// Rebuilds a saved model from one tensor to one tensor, without naming its type. The program must define
/// its cells.
///
/// For other inputs and outputs there is `Box::<dyn Forward<In, Out>>::load`, and for any cell
/// `Box::<dyn Module>::load`.
#[located]
pub fn load_any(path: impl AsRef<Path>) -> Result<Box<dyn Forward>> {
    Checkpoint::load(path)
}

/// Reads every tensor of a safetensors file, a PyTorch `.pt` or `.pth` file, or the shards that an
/// `*.index.json` lists, or of the model in a folder. The content tells which it is, and no code in it runs.
///
/// In a PyTorch file, a dictionary's key that is neither a text nor an integer is named by its position, as `#0`. Objects other
/// than containers and modules are passed over, with any tensors in them.
///
/// Integers other than `u8` become `i64`, and 8-bit floats become `f32`.
///
/// Nested dictionaries and lists give dotted keys, such as `state_dict.fc.weight`, a whole model gives its `state_dict`,
/// and a lone tensor is `tensor`. A folder stands for the `model.safetensors` or `pytorch_model.bin` in it, or for the
/// index of either.
#[located]
pub fn read_tensors(path: impl AsRef<Path>) -> Result<IndexMap<String, Tensor>> {
    let archive = Saved::open(path.as_ref())?.into_archive();
    let tensors = archive.entries.iter().map(|(key, entry)| Ok((key.clone(), entry.read()?)));
    tensors.collect::<Result<_>>().map_err(|error| archive.locate(error))
}

/// Writes tensors as a safetensors file.
#[located]
pub fn write_tensors(path: impl AsRef<Path>, tensors: &IndexMap<String, Tensor>) -> Result<()> {
    write_plain(Target::File(path.as_ref()), tensors)
}

/// The bytes that [`write_tensors`] would write.
pub(crate) fn tensors_to_bytes(tensors: &IndexMap<String, Tensor>) -> Result<Vec<u8>> {
    write::in_memory(&|target| write_plain(target, tensors))
}

fn write_plain(target: Target<'_>, tensors: &IndexMap<String, Tensor>) -> Result<()> {
    let plain = tensors.iter().map(|(key, it)| Ok((key.clone(), it.unquantized()?)));
    write::write(target, &plain.collect::<Result<_>>()?, IndexMap::new())
}
