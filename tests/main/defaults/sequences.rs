//! Masks and padding.
