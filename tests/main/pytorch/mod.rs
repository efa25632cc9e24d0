//! Our numbers against PyTorch's.
//!
//! A topic is a script in `tools/pytorch_cases`, the fixture that it writes, and a module here whose
//! `cases()` builds the same models by name. `CASE=conv cargo test pytorch` runs those that contain a word,
//! and `DEVICE=wgpu` runs them on a GPU.
//!
//! A case with floats and no `:variant` also has its second derivatives checked, in `f32` and `f64`.

pub mod case;
pub mod compare;
pub mod export;
pub mod fixture;

pub mod activations;
pub mod attention;
pub mod convolutions;
pub mod drawn_layers;
pub mod indexing;
pub mod losses;
pub mod margins;
pub mod maths;
pub mod norms;
pub mod operations;
pub mod patterns;
pub mod pools;
pub mod resizing;
pub mod sequence;
