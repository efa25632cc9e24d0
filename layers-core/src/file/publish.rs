//! Syncing and renaming, by each system's rules.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Puts a file on the disk as surely as its file system can.
#[cfg(unix)]
pub(super) fn sync(file: &File) -> io::Result<()> {
    use rustix::io::Errno;
    let is_unsupported = |error: &io::Error| {
        let codes = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::NOSYS, Errno::INVAL];
        Errno::from_io_error(error).is_some_and(|code| codes.contains(&code))
    };
    // On macOS the first is `F_FULLFSYNC`, which network volumes lack. Some file systems lack `fsync` too.
    (file.sync_all())
        .or_else(|error| if is_unsupported(&error) { Ok(rustix::fs::fsync(file)?) } else { Err(error) })
        .or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

#[cfg(not(unix))]
pub(super) fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// On Windows, `fs::rename` replaces a file that Rust programs have open, which `tempfile`'s `persist` does not. Other
/// programs may forbid it, and a virus scanner or an indexer does so only for a moment.
pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    const ERROR_ACCESS_DENIED: i32 = 5;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    let is_in_use = |error: &io::Error| {
        cfg!(windows) && matches!(error.raw_os_error(), Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION))
    };
    let mut pauses = (0..11).map(|step| std::time::Duration::from_millis(1 << step));
    loop {
        match (fs::rename(from, to), pauses.next()) {
            (Err(error), Some(pause)) if is_in_use(&error) => std::thread::sleep(pause),
            (Err(error), None) if is_in_use(&error) => {
                return Err(io::Error::new(
                    error.kind(),
                    format!("{error}; close any program that has it open"),
                ));
            }
            (result, _) => return result,
        }
    }
}
