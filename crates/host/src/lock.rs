use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::Path,
};

use kadm_config::layout::COMMAND_LOCK;

use crate::{Error, Result};

/// Held by the one command that is changing this node. The kernel releases it however the process ends.
pub struct CommandLock {
    _file: File,
}

impl CommandLock {
    /// Whether a command has it. Taking it to find out could turn a command away, so this reads the kernel's list.
    pub fn is_held() -> bool {
        let inode =
            fs::metadata(COMMAND_LOCK).map(|metadata| format!(":{} ", std::os::unix::fs::MetadataExt::ino(&metadata)));
        inode.is_ok_and(|inode| fs::read_to_string("/proc/locks").is_ok_and(|locks| locks.contains(&inode)))
    }

    pub fn take() -> Result<Self> {
        let path = Path::new(COMMAND_LOCK);
        let failed = |source| Error::File { action: "lock", path: path.into(), source };
        crate::Files::default().make_private_folder(path.parent().unwrap_or(path))?;
        let mut file = File::options().create(true).append(true).open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).map_err(failed)?,
            Err(TryLockError::WouldBlock) => return Err(Error::Busy(fs::read_to_string(path).unwrap_or_default())),
            Err(TryLockError::Error(source)) => return Err(failed(source)),
        }
        Ok(Self { _file: file })
    }
}
