//! The mount table.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use kadm_config::documents::UnmountFlag;
use rustix::mount::UnmountFlags;

use kadm_plan::Result;

use crate::error::failed;

const TABLE: &str = "/proc/self/mounts";

/// Every mount point, in the order of mounting.
pub fn all() -> Result<Vec<PathBuf>> {
    let table = std::fs::read(TABLE).map_err(failed("read", Path::new(TABLE)))?;
    Ok(table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(1))
        .map(unescape)
        .collect())
}

/// The mount points strictly inside `folder`, the innermost first.
pub fn inside(folder: &Path) -> Result<Vec<PathBuf>> {
    let Ok(folder) = folder.canonicalize() else { return Ok(Vec::new()) };
    Ok(all()?.into_iter().rev().filter(|mount| mount.starts_with(&folder) && *mount != folder).collect())
}

pub fn unmount(path: &Path, flags: &[UnmountFlag]) -> Result<()> {
    let flags = flags.iter().map(|flag| match flag {
        UnmountFlag::Force => UnmountFlags::FORCE,
        UnmountFlag::Detach => UnmountFlags::DETACH,
        UnmountFlag::Expire => UnmountFlags::EXPIRE,
        UnmountFlag::NoFollow => UnmountFlags::NOFOLLOW,
    });
    match rustix::mount::unmount(path, flags.collect()) {
        // With shared propagation, unmounting one path takes its peers along.
        Ok(()) | Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOENT) => Ok(()),
        Err(errno) => Err(failed("unmount", path)(errno.into())),
    }
}

/// The kernel writes spaces, tabs, line ends and backslashes as `\ooo`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escaped_characters_are_restored() {
        assert_eq!(super::unescape(br"/mnt/my\040disk\134x"), std::path::Path::new(r"/mnt/my disk\x"));
    }
}
