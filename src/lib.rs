//! The package that owns `examples/`, `tests/` and `benches/`.

#[doc(hidden)]
pub mod library;

/// The manual, whose examples run as doctests.
#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../docs/checkpoints.md")]
    mod checkpoints {}
    // The tutorial is one program in several blocks, which `.ci/checks/package.sh` runs.
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/cells.md")]
    mod cells {}
    #[doc = include_str!("../docs/composing.md")]
    mod composing {}
    #[doc = include_str!("../docs/text.md")]
    mod text {}
    #[doc = include_str!("../docs/forward.md")]
    mod forward {}
    #[doc = include_str!("../docs/shapes.md")]
    mod shapes {}
    #[doc = include_str!("../docs/errors.md")]
    mod errors {}
    #[doc = include_str!("../docs/inspecting.md")]
    mod inspecting {}
    #[doc = include_str!("../docs/from-python.md")]
    mod from_python {}
    #[doc = include_str!("../docs/data-files.md")]
    mod data_files {}
    #[doc = include_str!("../docs/datasets.md")]
    mod datasets {}
    #[doc = include_str!("../docs/preprocessing.md")]
    mod preprocessing {}
    #[doc = include_str!("../docs/layers.md")]
    mod layers {}
    #[doc = include_str!("../docs/onnx.md")]
    mod onnx {}
    #[doc = include_str!("../docs/optimizers.md")]
    mod optimizers {}
    #[doc = include_str!("../docs/tensors.md")]
    mod tensors {}
    #[doc = include_str!("../docs/patterns.md")]
    mod patterns {}
    #[doc = include_str!("../docs/derivatives.md")]
    mod derivatives {}
    #[doc = include_str!("../docs/inference.md")]
    mod inference {}
    #[doc = include_str!("../docs/performance.md")]
    mod performance {}
    #[doc = include_str!("../docs/training.md")]
    mod training {}
    #[cfg(feature = "mpi")]
    #[doc = include_str!("../docs/distributed.md")]
    mod distributed {}
    #[doc = include_str!("../docs/gpu.md")]
    mod gpu {}
    #[doc = include_str!("../docs/targets.md")]
    mod targets {}
    #[doc = include_str!("../docs/sequences.md")]
    mod sequences {}
    #[doc = include_str!("../docs/adapting.md")]
    mod adapting {}
    #[doc = include_str!("../docs/language-models.md")]
    mod language_models {}
}
