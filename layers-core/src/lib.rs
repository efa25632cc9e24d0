//! Neural networks from plain structs.
//!
//! Put [`#[derive(Cell)]`](Cell) on a struct and write [`forward`](Forward::forward) once. From that come
//! named parameters and training ([`Module`]), shapes without data ([`Tensor::symbolic`]), and a
//! checkpoint that rebuilds the model. The [`prelude`] has every name that a model commonly needs.
//!
//! ```
//! use layers_core::prelude::*;
//!
//! #[derive(Cell)]
//! struct Gated {
//!     value: Linear,
//!     gate: Linear,
//! }
//!
//! impl Forward for Gated {
//!     fn forward(&self, x: &Tensor) -> Result<Tensor> {
//!         x.apply(&self.value)? * x.apply(&self.gate)?.sigmoid()?
//!     }
//! }
//!
//! let model = Gated { value: Linear::new(8, 4), gate: Linear::new(8, 4) };
//! assert_eq!(model.parameter_count(), 72);
//! assert_eq!(model.call(&Tensor::symbolic(shape!["n", 8]))?.shape(), shape!["n", 4]);
//! # Ok::<(), Error>(())
//! ```

// The derive's output names this crate from outside, and the built-in layers use the same derive.
extern crate self as layers_core;

#[macro_use(located)]
extern crate layers_derive;

#[macro_use]
mod macros;

mod adapt;
mod advice;
mod checkpoint;
mod compile;
mod context;
pub mod data;
mod device;
mod error;
mod file;
mod generate;
#[cfg(feature = "hub")]
mod hub;
pub mod inspect;
mod line;
pub mod loss;
mod module;
pub mod nn;
mod onnx;
pub mod optim;
mod patterns;
mod printable;
mod shape;
mod sorting;
mod tensor;
pub mod train;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use adapt::{Adapt, Lora, QuantizeReport};
pub use checkpoint::{Checkpoint, LoadOptions, LoadReport, load_any, read_tensors, write_tensors};
pub use compile::{Compile, Compiled};
pub use device::{DType, Device, Element, Quantization, num_threads, set_num_threads};
pub use error::{Error, ErrorKind, Result};
pub use generate::{Generation, Sampler, Token, TokenBatch};
pub use half::{bf16, f16};
#[cfg(feature = "hub")]
pub use hub::Hub;
pub use indexmap::IndexMap;
pub use layers_derive::{Cell, Tensors, cell_init};
pub use layers_derive::{forward, shapes};
pub use module::{
    Buffer, DerivedBuffer, Forward, Gradients, Init, InitArgs, LazySize, Mode, Module, Param, as_text,
    register, register_with,
};
pub use onnx::{ExportOnnx, OnnxOptions};
pub use shape::{Bindings, Condition, Dim, Shape, StaticDynamicAxis, StaticDynamicShape};
pub use tensor::{
    Axes, Operand, Operation, RandomStream, Tensor, Tensors, autocast, grad, hessian, jacobian, jvp, seed,
    vjp,
};

/// Everything that a model's code commonly names: `use layers_core::prelude::*;`
pub mod prelude {
    pub use crate::DerivedBuffer;
    #[cfg(feature = "hub")]
    pub use crate::Hub;
    pub use crate::advice::{in_scope::*, suggestions::*};
    #[cfg(feature = "image")]
    pub use crate::data::ImageFolder;
    pub use crate::data::{Boxes, Columns, Standardize, Unmoved, Vocabulary};
    pub use crate::data::{Csv, Dataset, Idx, ImageTransform, InMemory, Npy, Npz, Pipeline, ReadDataset};
    pub use crate::data::{from_fn, from_generator, from_tensors};
    pub use crate::inspect::{Hooks, Inspect};
    pub use crate::loss::*;
    pub use crate::nn::*;
    pub use crate::optim::*;
    #[cfg(feature = "mpi")]
    pub use crate::train::World;
    pub use crate::train::metrics::*;
    pub use crate::train::{Scores, Trainer, TrainingState, evaluate};
    pub use crate::{Adapt, Lora, Quantization};
    pub use crate::{Bindings, Dim, Shape, StaticDynamicAxis, StaticDynamicShape, shape};
    pub use crate::{Buffer, Gradients, Init, InitArgs, LazySize, Mode, Param};
    pub use crate::{Cell, Forward, Module, cell_init, register, register_with, sequential, sequential_of};
    pub use crate::{Checkpoint, LoadOptions, load_any, read_tensors, write_tensors};
    pub use crate::{Compile, Compiled};
    pub use crate::{DType, Device, Operation, RandomStream, Tensor, Tensors, autocast, seed};
    pub use crate::{Error, ErrorKind, IndexMap, Result};
    pub use crate::{ExportOnnx, OnnxOptions};
    pub use crate::{Generation, Sampler, TokenBatch};
    pub use crate::{einsum, index, rearrange, reduce, repeat};
    pub use crate::{formula, forward, shapes};
    pub use crate::{grad, hessian, jacobian, jvp, vjp};
}
