//! The version of our files' format.

use crate::error::{Result, bail};

/// The newest. A file has the earliest version whose readers would not misread it: 2 is for weights that are compact, computed
/// or left out.
const VERSION: u32 = 2;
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
