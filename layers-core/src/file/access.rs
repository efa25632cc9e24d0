//! Creating a file that is at no moment open to anyone whom the files that it stands for shut out.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

/// Creates `path` with the owners and permissions of the first of `peers`, less what any other withholds. With no
/// peers it is like any new file.
#[cfg(unix)]
pub(super) fn create_like(path: &Path, peers: &[(&Path, Metadata)]) -> io::Result<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};

    let Some((first_path, first)) = peers.first() else { return File::create_new(path) };
    let mut mode = peers.iter().fold(0o777, |mode, (_, peer)| mode & peer.mode());
    // Permissions are checked only on opening, so it must be private from the start.
    let file = File::options().read(true).write(true).create_new(true).mode(mode & 0o600).open(path)?;

    // Only root can give a file away, and others only to a group of their own.
    fchown(&file, Some(first.uid()), Some(first.gid()))
        .or_else(|_| fchown(&file, None, Some(first.gid())))
        .ok();
    let group = file.metadata()?.gid();
    let (list, same_group) = (acl::read(first_path), peers.iter().all(|(_, peer)| peer.gid() == group));
    let same_list = peers[1..].iter().all(|(path, _)| acl::read(path) == list);
    if !(same_list && (same_group || list.is_none()) && acl::write(&file, list.as_deref())) {
        mode &= 0o700;
    } else if !same_group {
        // People move between the group and the others, so each gets what both had.
        let both = mode & mode >> 3 & 0o7;
        mode = mode & 0o700 | both << 3 | both;
    }
    // Some file systems have no permissions, which is no reason not to save.
    file.set_permissions(PermissionsExt::from_mode(mode)).ok();
    Ok(file)
}

/// Here a new file takes its access from its folder.
#[cfg(not(unix))]
pub(super) fn create_like(path: &Path, _: &[(&Path, Metadata)]) -> io::Result<File> {
    File::create_new(path)
}

/// Access control lists. Where a file has one, the group's bits of its mode are only a limit on that list's entries.
#[cfg(target_os = "linux")]
mod acl {
    use std::fs::File;
    use std::path::Path;

    use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr};

    const NAME: &str = "system.posix_acl_access";
    const LARGEST: usize = 1 << 16;

    pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
        let mut list = vec![0; LARGEST];
        let length = getxattr(path, NAME, &mut list[..]).ok()?;
        list.truncate(length);
        Some(list)
    }

    /// Puts `list` in place of what `file` inherited from its folder, and tells whether that worked.
    pub(super) fn write(file: &File, list: Option<&[u8]>) -> bool {
        match list {
            Some(list) => fsetxattr(file, NAME, list, XattrFlags::empty()).is_ok(),
            None => fremovexattr(file, NAME).is_ok() || fgetxattr(file, NAME, &mut [0_u8; 0][..]).is_err(),
        }
    }
}

#[cfg(all(unix, not(target_os = "linux")))]
mod acl {
    pub(super) fn read(_: &std::path::Path) -> Option<Vec<u8>> {
        None
    }

    pub(super) fn write(_: &std::fs::File, _: Option<&[u8]>) -> bool {
        true
    }
}
