//! What a checkpoint holds, and what it must not.
