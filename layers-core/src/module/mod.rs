//! Cells: their structure, their weights, and calling them.
//!
//! The derive implements one hidden trait, `Field`, which shows a value's parts, copies it and builds
//! it. Everything else here is ordinary code over that.
//!
//! The files form no circle. Below `field` are the types that it names, which know nothing of it; above it is the
//! code over `&dyn Field`; then come `Module` and `Forward`, and last their impls and what boxes need.

pub(crate) mod adapters;
pub(crate) mod arg;
pub mod as_text;
pub(crate) mod borrowed;
mod boxes;
pub(crate) mod build;
mod call;
mod callee;
mod containers;
pub(crate) mod copy;
pub(crate) mod debug_text;
mod derived;
mod derived_buffer;
pub(crate) mod describe;
mod dropped;
pub(crate) mod field;
mod fingerprint;
pub(crate) mod forward;
mod gradients;
mod heritage;
mod hidden_numbers;
pub(crate) mod history;
pub(crate) mod info;
mod init;
pub(crate) mod init_args;
mod init_draw;
mod layout;
mod lazy;
mod left_random;
mod matching;
mod mode;
pub(crate) mod modes;
#[expect(clippy::module_inception, reason = "each type of this folder has the file of its name")]
mod module;
pub(crate) mod node;
mod observe;
mod old_paths;
mod operand;
mod outline;
mod param;
pub(crate) mod parameters;
pub(crate) mod path;
mod pattern;
pub(crate) mod plain;
pub(crate) mod preprocessing;
pub(crate) mod probe;
pub(crate) mod range;
mod reach;
pub(crate) mod reading;
pub(crate) mod rebuild;
mod recompute;
pub(crate) mod registry;
pub(crate) mod rule;
pub(crate) mod run_state;
pub(crate) mod secrets;
pub(crate) mod setters;
mod shortest;
pub(crate) mod skipped;
pub(crate) mod slot;
mod state;
pub(crate) mod steps;
pub(crate) mod structure;
mod surgery;
mod syntax;
pub(crate) mod text;
mod text_value;
mod trace;
mod tree;
mod unknowns;
mod value;
pub(crate) mod walk;
mod whole;

pub(crate) use call::in_loss_of;
pub use derived_buffer::DerivedBuffer;
pub(crate) use fingerprint::{fingerprint, has_fingerprint, omitted_defaults, without_draws};
pub use gradients::Gradients;
pub(crate) use gradients::{Gradient, Recorded};
pub(crate) use heritage::Heritage;
pub use init::Init;
pub use init_args::InitArgs;
pub(crate) use layout::before_edit;
pub use lazy::LazySize;
pub use mode::Mode;
pub(crate) use mode::{PREDICTING, Predicting};
pub use module::{Forward, Module};
pub(crate) use observe::{Call, Observer, observe};
pub(crate) use old_paths::OldPaths;
pub use param::{Buffer, Param};
pub(crate) use param::{Statistic, require_no_lost_gradient};
pub(crate) use pattern::Pattern;
pub use recompute::Recompute;
pub use registry::{register, register_with};
pub(crate) use shortest::shortest;
pub(crate) use slot::Slot;
pub(crate) use trace::{Trace, TracedCall};
pub(crate) use tree::{branches, in_variant};
pub(crate) use whole::require_no_lost_weights;
