//! Text and permissions in the files that we write.
