//! From `cell_init_args` back to a model.

mod built_in;
mod declared;
mod mistakes;
mod own_cells;

use layers_core::prelude::*;

/// Requires that the text of `cell` makes an equal one, by its type and in a box. Gives the text.
#[track_caller]
fn assert_reads_back<M: Module>(cell: &M) -> String {
    let text = cell.cell_init_args();
    let read = M::from_init_args(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert_eq!((read.cell_init_args(), read.fingerprint()), (text.clone(), cell.fingerprint()));
    text
}

fn parse(text: &str) -> Result<Box<dyn Forward>> {
    text.parse()
}
