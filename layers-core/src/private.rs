//! What the macros' output and the tests name. It is not part of the API, and may change in any release.

pub use inventory::submit;
pub use layers_derive::formula as formula_macro;
pub use layers_derive::sequential as sequential_macro;
pub use layers_derive::{einsum as einsum_macro, index as index_macro, rearrange as rearrange_macro};
pub use layers_derive::{reduce as reduce_macro, repeat as repeat_macro};

pub use crate::advice::UseCallOnTheField;
pub use crate::device::device_reads;
pub use crate::module::arg::ArgField;
pub use crate::module::borrowed::{owned, owned_list};
pub use crate::module::copy::Copier;
pub use crate::module::field::{Field, Part, Question, Skipped, View, ViewMut};
pub use crate::module::forward::{ChainStep, call_layer};
pub use crate::module::info::{CellInfo, FieldInfo, Parameter, plain};
pub use crate::module::init_args::{Flow, construct, convertible, record};
pub use crate::module::node::NodeId;
pub use crate::module::parameters::have_no_size;
pub use crate::module::probe::Probe;
pub use crate::module::reading::read_as;
pub use crate::module::rebuild::{BuildAny, Builder, no_such_variant};
pub use crate::module::registry::{Declared, Generic, Recipes, Signature, note_steps, noted_steps};
pub use crate::module::setters::{Chained, after_setter};
pub use crate::module::skipped::{Stated, Unstated};
pub use crate::module::steps::{Arguments, NoSteps, Step, Steps, receiver};
pub use crate::nn::branches::add_residual;
pub use crate::nn::entries::{Entries, Entry, KeyedSpread, Spread};
pub use crate::patterns::{AsSize, Index, Pattern, Term, index};
pub use crate::tensor::Outline;
pub use crate::tensor::{contract, formula_macro as formula};
