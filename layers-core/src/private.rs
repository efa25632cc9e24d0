//! What the macros' output and the tests name. It is not part of the API, and may change in any release.

pub use inventory::submit;
pub use layers_derive::sequential as sequential_macro;

pub use crate::device::device_reads;
pub use crate::module::arg::ArgField;
pub use crate::module::copy::Copier;
pub use crate::module::field::{CellInfo, Field, FieldInfo, Part, View, ViewMut};
pub use crate::module::forward::ChainStep;
pub use crate::module::init_args::{construct, convertible, record};
pub use crate::module::parameters::{Parameter, have_no_size};
pub use crate::module::probe::Probe;
pub use crate::module::rebuild::{Builder, no_such_variant};
pub use crate::module::registry::Derived;
pub use crate::module::secrets::Flow;
pub use crate::module::skipped::{Skipped, Stated, Unstated};
pub use crate::module::structure::NodeId;
pub use crate::nn::sequential::{Entry, sequential};
