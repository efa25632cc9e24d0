//! Data-parallel training over MPI.

mod average;
mod exchange;
mod overlap;
mod replica;
mod trainer;
mod world;

pub(super) use average::shares;
pub(super) use overlap::Terms;
pub(super) use replica::distinct_weights;
pub use world::World;
