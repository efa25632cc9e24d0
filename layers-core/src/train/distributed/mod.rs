//! Data-parallel training over MPI.

mod average;
mod exchange;
mod replica;
mod trainer;
mod world;

pub(super) use replica::distinct_weights;
pub use world::World;
