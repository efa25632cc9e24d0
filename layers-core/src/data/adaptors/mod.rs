//! What the adaptor methods of `Dataset` do.

pub(super) mod batch;
pub(super) mod combine;
pub(super) mod order;
pub(super) mod parts;
pub(super) mod sampling;
pub(super) mod select;
pub(super) mod series;
pub(super) mod transform;
