//! Programs of a user who has read no caveat. Each gives the right result, or an error with the mend.

mod checksums;
mod damaged_files;
mod data_files;
mod edits;
mod export;
mod extremes;
mod kept_files;
mod leaks;
mod listed_batches;
mod loading;
mod loops;
mod loss_inputs;
mod modes;
mod pipelines;
mod plain_numbers;
mod runs;
mod sample_axes;
mod saved_types;
mod schedules;
mod scores;
mod secrets;
mod sequences;
mod skipped_values;
mod stable_text;
mod tables;
mod written_files;
