//! What `rearrange!`, `reduce!`, `repeat!`, `einsum!` and `index!` expand to.
//!
//! The macros check all that a pattern's text can show. What is left needs the shapes, and is made of ordinary
//! operations, so it has no gradient or ONNX form of its own.

mod arguments;
mod contract;
mod index;
mod labelled;
mod macros;
mod order;
mod pattern;
mod sizes;
mod term;

pub use arguments::AsSize;
pub use index::{Index, index};
pub use pattern::Pattern;
pub use term::Term;
