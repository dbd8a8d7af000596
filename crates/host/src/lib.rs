//! The only code that touches the machine: files, systemd, the container runtime, the network, the clock.
//!
//! This crate is internal to kadm. It knows nothing of phases or plans.

pub mod cri;
mod draft;
pub mod facts;
mod files;
pub mod firewalld;
pub mod kernel;
pub mod load;
mod lock;
pub mod mounts;
pub mod network;
pub mod process;
pub mod routing;
pub mod systemd;
mod together;
mod tree;

use std::{io, path::PathBuf};

pub use draft::Draft;
pub use files::{Files, Mode, TEMPORARY_PREFIX};
pub use lock::CommandLock;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}{}", .path.display(), advice(.source))]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("`{command}` failed: {cause}")]
    Command { command: String, cause: String },
    #[error("the container runtime at {socket} does not answer: {cause}")]
    RuntimeDown { socket: String, cause: String },
    #[error("the container runtime at {socket} does not serve CRI v1")]
    CriDisabled { socket: String },
    #[error("{0}")]
    Runtime(String),
    #[error("another kadm command (process {0}) is changing this node; wait for it to end")]
    Busy(String),
    #[error("the kernel gave no random bytes")]
    NoRandomness,
}

pub type Result<T> = std::result::Result<T, Error>;

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull => "; the disk is full, so free some space and run the command again",
        io::ErrorKind::PermissionDenied => "; run the command as root",
        _ => "",
    }
}

#[expect(clippy::disallowed_methods, reason = "This is the one place that reads the clock.")]
pub fn now() -> jiff::Timestamp {
    jiff::Timestamp::now()
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::NoRandomness)?;
    Ok(bytes)
}
