//! Modes, and weights out of a model's reach.
