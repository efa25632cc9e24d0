//! The training loop, its history, and checkpoints from which a run goes on exactly.
//!
//! ```
//! # use layers_core::prelude::*;
//! let points = InMemory::new(0..64i64).map(|i| Ok((Tensor::full([1], i as f64 / 32.0 - 1.0)?, i / 32)));
//! let batches = points.shuffle(1).batch(8).collate();
//! let mut model = Linear::new(1, 2);
//! let history = Trainer::new(&mut model, AdamW::new(0.1), batches, |model, (x, y)| {
//!     cross_entropy(&model.call(x)?, y)
//! })
//! .epochs(5)
//! .fit()?;
//! assert!(history.epochs()[4]["loss"] < history.epochs()[0]["loss"]);
//! # Ok::<(), Error>(())
//! ```

mod accumulate;
mod best;
mod callback;
mod check;
#[cfg(feature = "mpi")]
mod distributed;
mod divergence;
mod events;
mod fit;
mod folder;
mod history;
mod journal;
mod ledger;
mod means;
pub mod metrics;
mod parts;
mod plot;
mod progress;
mod scores;
mod start;
mod state;
mod step;
mod tally;
mod trainer;

// In a browser, the standard library's clocks panic.
#[cfg(not(target_family = "wasm"))]
use std::time;
#[cfg(target_family = "wasm")]
use web_time as time;

pub use callback::Run;
#[cfg(feature = "mpi")]
pub use distributed::World;
pub use history::{History, Record};
pub use metrics::accuracy;
pub use scores::{Scores, evaluate};
pub use state::TrainingState;
pub use trainer::Trainer;
