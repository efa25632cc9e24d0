//! Programs of a user who has read no caveat. Each gives the right result, or an error with the mend.

mod data_files;
mod export;
mod modes;
mod pipelines;
mod runs;
mod saved_files;
mod scores;
mod sequences;
mod written_files;
