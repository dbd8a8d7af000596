use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::Path,
};

use kadm_config::layout::COMMAND_LOCK;

use kadm_plan::{Error, Kind, Result};

use crate::error::failed;

const AGENT: &str = "agent";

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
        Self::take_as(&std::process::id().to_string())
    }

    /// The agent holds it only for moments, so a command waits for the agent and is not turned away.
    pub fn take_for_agent() -> Result<Self> {
        Self::take_as(AGENT)
    }

    fn take_as(holder: &str) -> Result<Self> {
        let path = Path::new(COMMAND_LOCK);
        crate::Files::default().make_private_folder(path.parent().unwrap_or(path))?;
        let mut file = File::options().create(true).append(true).open(path).map_err(failed("lock", path))?;
        let locked = match (file.try_lock(), fs::read_to_string(path).unwrap_or_default()) {
            (Err(TryLockError::WouldBlock), other) if other == AGENT && holder != AGENT => file.lock(),
            (Err(TryLockError::WouldBlock), other) => {
                let message =
                    format!("another kadm command (process {other}) is changing this node; wait for it to end");
                return Err(Error::new(Kind::Busy, message));
            }
            (outcome, _) => outcome.map_err(Into::into),
        };
        locked.and_then(|()| file.set_len(0)).and_then(|()| write!(file, "{holder}")).map_err(failed("lock", path))?;
        Ok(Self { _file: file })
    }
}
