//! Datasets and their adaptors.
