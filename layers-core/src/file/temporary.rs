//! Files under a temporary name, and clearing those whose writer was killed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

const PREFIX: &str = ".layers-";
const SUFFIX: &str = ".tmp";
/// A folder with more entries is listed less often, so that filling one takes linear time.
const ENTRIES_PER_SAVE: usize = 512;

/// Has `create` make a new file in `folder`, which no other save will take for abandoned while it is open.
pub(super) fn create_in(
    folder: &Path,
    create: &dyn Fn(&Path) -> io::Result<File>,
) -> io::Result<NamedTempFile> {
    remove_abandoned(folder);
    // Not `tempfile_in`, whose files only their owner can read. It tries another name after this kind of error.
    tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, |path| {
        let file = create(path)?;
        if system::claim(&file, path) { Ok(file) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    })
}

fn remove_abandoned(folder: &Path) {
    static SAVES_TO_SKIP: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    if let Some(left @ 1..) = SAVES_TO_SKIP.lock().get_mut(folder) {
        *left -= 1;
        return;
    }
    let mut count = 0;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_ours =
            entry.file_name().to_str().is_some_and(|it| it.starts_with(PREFIX) && it.ends_with(SUFFIX));
        if is_ours && entry.file_type().is_ok_and(|it| it.is_file()) {
            system::remove_if_abandoned(&entry.path()).ok();
        }
        count += 1;
    }
    if count >= ENTRIES_PER_SAVE {
        SAVES_TO_SKIP.lock().insert(folder.into(), count / ENTRIES_PER_SAVE);
    }
}

/// A writer holds a lock. Where there are no locks, nothing is removed.
#[cfg(not(windows))]
mod system {
    use std::fs::{File, TryLockError};
    use std::io;
    use std::path::Path;

    /// False if another save came upon the file before it was locked.
    pub(super) fn claim(file: &File, path: &Path) -> bool {
        !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && path.exists()
    }

    pub(super) fn remove_if_abandoned(path: &Path) -> io::Result<()> {
        // NFS locks only what is open for writing.
        let file = File::options().write(true).open(path)?;
        file.try_lock()?;
        std::fs::remove_file(path)
    }
}

/// A lock would keep readers from the file once it is renamed. But an open file cannot be opened unshared.
#[cfg(windows)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::OpenOptionsExt;
    use std::path::Path;

    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;

    pub(super) fn claim(_: &File, _: &Path) -> bool {
        true
    }

    pub(super) fn remove_if_abandoned(path: &Path) -> io::Result<()> {
        File::options().write(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE).open(path).map(drop)
    }
}
