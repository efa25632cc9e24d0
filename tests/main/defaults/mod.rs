//! Programs of a user who has read no caveat. Each gives the right result, or an error with the mend.

mod checksums;
mod data_files;
mod export;
mod kept_files;
mod loops;
mod modes;
mod pipelines;
mod runs;
mod saved_types;
mod scores;
mod secrets;
mod sequences;
mod skipped_values;
mod stable_text;
mod written_files;
