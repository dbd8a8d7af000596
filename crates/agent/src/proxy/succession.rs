//! Passes the proxy's listener on to the next binary, so that an upgrade refuses no connection.
//!
//! The listener stays open as the new program's standard input, and the kernel keeps new clients waiting meanwhile.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kadm_config::layout::AGENT_BINARY;
use tokio::net::TcpListener;

/// Open connections end with this process. After this long without a byte, they hold nothing but watches.
const QUIET: Duration = Duration::from_millis(400);
const TRIES: usize = 3;

/// The listener that the agent before this one has left, or a new one.
pub async fn listen(kept: &OnceLock<OwnedFd>, address: SocketAddr) -> io::Result<TcpListener> {
    let inherited = io::stdin().as_fd().try_clone_to_owned().map(std::net::TcpListener::from);
    let listener = match inherited.ok().filter(|it| it.local_addr().is_ok_and(|own| own == address)) {
        Some(inherited) => inherited.set_nonblocking(true).and_then(|()| TcpListener::from_std(inherited))?,
        None => TcpListener::bind(address).await?,
    };
    let _ = kept.set(listener.as_fd().try_clone_to_owned()?);
    Ok(listener)
}

/// Becomes the new binary, once nothing accepts any more. It returns where there is no proxy, or if that fails.
pub async fn hand_over(kept: &OnceLock<OwnedFd>, has_relayed: &AtomicBool) {
    let Some(Ok(listener)) = kept.get().map(OwnedFd::try_clone) else { return };
    for _ in 0..TRIES {
        has_relayed.store(false, Relaxed);
        tokio::time::sleep(QUIET).await;
        if !has_relayed.load(Relaxed) {
            break;
        }
    }
    tracing::warn!("{}", kadm_host::process::replace_with(AGENT_BINARY, &["agent"], listener));
}
