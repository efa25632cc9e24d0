//! Datasets: sources, the adaptors that make batches of them, and the preprocessing that a model can hold.
//!
//! ```
//! use layers_core::prelude::*;
//!
//! let mut batches = InMemory::new((0..10).collect::<Vec<i64>>())
//!     .shuffle(7)
//!     .par_map(2, |i| Ok((Tensor::from_vec(vec![i as f32; 3], [3])?, i % 2)))
//!     .batch(5)
//!     .collate();
//! for batch in batches.epoch() {
//!     let (inputs, labels) = batch?;
//!     assert_eq!((inputs.sizes()?, labels.sizes()?), (vec![5, 3], vec![5]));
//! }
//! # Ok::<(), Error>(())
//! ```

mod adaptors;
mod collate;
mod cursor;
mod dataset;
mod digest;
mod empty;
mod image_targets;
mod image_transform;
mod mark;
mod meaning;
mod names;
mod nested;
mod overlap;
mod pad;
mod pipeline;
mod place;
mod plan;
mod position;
mod random;
mod reading;
mod resize;
mod samples;
mod sources;
mod standardize;
mod task;
mod trained_on;
mod vocabulary;
mod workers;
mod write_csv;
#[cfg(feature = "image")]
mod write_image;

pub use adaptors::batch::Batches;
pub use collate::Collate;
pub use cursor::{Cursor, Epoch};
pub use dataset::Dataset;
pub use empty::MaybeEmpty;
pub use image_targets::{Boxes, Unmoved};
pub use image_transform::ImageTransform;
pub(crate) use mark::DataMark;
pub(crate) use meaning::{require_labels_as_held, require_meant_for};
pub use pad::{Pad, Padded};
pub use pipeline::Pipeline;
pub use position::{Position, Status};
pub use random::Random;
pub use reading::ReadDataset;
pub(crate) use reading::{begin_epoch, samples_of, unread_epoch};
pub use samples::Samples;
pub use sources::csv::{Columns, Csv, Table};
pub use sources::idx::Idx;
#[cfg(feature = "image")]
pub use sources::image_file::read_image;
#[cfg(feature = "image")]
pub use sources::image_folder::ImageFolder;
pub use sources::memory::{InMemory, from_fn, from_generator, from_tensors};
pub use sources::numpy::{Npy, Npz};
pub use standardize::Standardize;
pub(crate) use trained_on::{
    TrainedOn, require_fit_to_evaluate, require_fit_to_validate, require_normalized_once,
};
pub use vocabulary::Vocabulary;
pub use write_csv::write_csv;
#[cfg(feature = "image")]
pub use write_image::write_image;

/// Calls a macro for tuples of 1 to 6 parts, with the type parameter and index of each.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $implement!(A 0);
        $implement!(A 0, B 1);
        $implement!(A 0, B 1, C 2);
        $implement!(A 0, B 1, C 2, D 3);
        $implement!(A 0, B 1, C 2, D 3, E 4);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5);
    };
}

use for_each_tuple;
