//! Other programs, and this one.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use crate::{Error, Files, Result};

/// systemd gives a service 90 seconds to stop.
const DEADLINE: Duration = Duration::from_secs(120);

/// Runs a program without a shell and gives its output.
pub async fn output(program: &str, arguments: &[&str]) -> Result<String> {
    output_within(DEADLINE, program, arguments).await
}

pub async fn output_within(deadline: Duration, program: &str, arguments: &[&str]) -> Result<String> {
    let command = format!("{program} {}", arguments.join(" "));
    tracing::debug!("running {command}");
    let child = tokio::process::Command::new(program).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let cause = match tokio::time::timeout(deadline, child).await {
        Ok(Ok(output)) if output.status.success() => return Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(Ok(output)) => format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("it did not end within {deadline:?}"),
    };
    Err(Error::Command { command, cause })
}

/// Has this process become another program, with `input` as its standard input. It returns only if that fails.
pub fn replace_with(program: &str, arguments: &[&str], input: std::os::fd::OwnedFd) -> Error {
    let error =
        std::os::unix::process::CommandExt::exec(std::process::Command::new(program).args(arguments).stdin(input));
    Error::Command { command: program.into(), cause: error.to_string() }
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Has the folders that this process and its children make be readable by all, unless they are meant to be private.
pub fn use_standard_umask() {
    rustix::process::umask(rustix::fs::Mode::WGRP | rustix::fs::Mode::WOTH);
}

/// The words that a process was started with. One that has ended has none.
pub fn command_line(id: u32) -> Vec<String> {
    let text = Files::default().read_text(format!("/proc/{id}/cmdline")).ok().flatten().unwrap_or_default();
    text.split_terminator('\0').map(str::to_owned).collect()
}

/// The running program, even if its file has been replaced since it started.
pub fn own_binary() -> Result<Vec<u8>> {
    Ok(Files::default().read("/proc/self/exe")?.unwrap_or_default())
}

/// Where the running program was started from.
pub fn own_path() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|path| path.is_file())
}

/// Makes `root` this process's `/`.
pub fn enter_root(root: &Path) -> Result<()> {
    let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
    entered.map_err(|source| Error::File { action: "chroot into", path: root.into(), source })
}

/// The id of the process called `name` in a container.
pub fn in_container(container: &str, name: &str) -> Option<String> {
    let files = Files::default();
    let says = |process: &Path, file: &str| files.read_text(process.join(file)).ok().flatten().unwrap_or_default();
    let found = files
        .list("/proc")
        .ok()?
        .into_iter()
        .find(|it| says(it, "comm").trim() == name && says(it, "cgroup").contains(container));
    Some(found?.file_name()?.display().to_string())
}

/// Asks `server` to stop while its `clients` stand still: it first has a moment to answer what they have sent, and
/// then one to say that it is going. A shell does it, so that the clients go on even if this process is killed.
pub async fn stop_unseen(server: &str, clients: &[String]) -> Result<()> {
    let script = r#"trap '' HUP INT TERM; kill -STOP "$@"; sleep 0.4; kill -TERM "$0"; sleep 0.4; kill -CONT "$@""#;
    let arguments: Vec<_> = ["-c", script, server].into_iter().chain(clients.iter().map(String::as_str)).collect();
    output("sh", &arguments).await.map(drop)
}

/// Stops this process where it stands, until something kills or continues it.
pub fn freeze() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
}
