//! Losses, metrics and the steps that follow from them.
