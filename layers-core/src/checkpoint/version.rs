//! The version of our files' format.

use crate::error::{Result, bail};

/// It rises only when an earlier reader would misread a new file.
pub(super) const VERSION: u32 = 1;
pub(super) const VERSION_KEY: &str = "layers.version";

pub(super) fn check_version(version: &str) -> Result<()> {
    match version.parse::<u64>() {
        Ok(known) if (1..=VERSION.into()).contains(&known) => Ok(()),
        Ok(newer @ 1..) => bail!(
            Checkpoint,
            "it has the format version {newer}, which is newer than this program's {VERSION}; update layers-core"
        ),
        _ => bail!(Checkpoint, "it is corrupt: its format version is {version:?}"),
    }
}
