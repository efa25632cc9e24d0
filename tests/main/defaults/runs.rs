//! Training runs, and resuming them.
