//! In place of this folder on a 32-bit target, for which the pickle parser does not compile.

use super::archive::Archive;
use super::content::Content;
use crate::error::{Result, bail};

pub(super) enum Container {
    Zip,
    Stream,
    Tar,
}

pub(super) fn open(_: Content<'_>, _: Container) -> Result<Archive<'_>> {
    bail!(Checkpoint, "PyTorch's files need a 64-bit target; load it on one, and save it with `save_weights`")
}
