//! Other programs, and this one.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use kadm_plan::{Disk, Error, Result};

use crate::{
    Files,
    error::{failed, failure},
};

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
    Err(failure(format!("`{command}` failed: {cause}")))
}

/// Has this process become another program, with `input` as its standard input. It returns only if that fails.
pub fn replace_with(program: &str, arguments: &[&str], input: std::os::fd::OwnedFd) -> Error {
    let error =
        std::os::unix::process::CommandExt::exec(std::process::Command::new(program).args(arguments).stdin(input));
    failure(format!("`{program}` failed: {error}"))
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
    says(id, "cmdline").split_terminator('\0').map(str::to_owned).collect()
}

/// Makes `root` this process's `/`.
pub fn enter_root(root: &Path) -> Result<()> {
    let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
    entered.map_err(failed("chroot into", root))
}

/// The ids of the processes called `name`. The kernel keeps only the start of a long one.
pub fn named(name: &str) -> impl Iterator<Item = u32> {
    let ids = Files::default()
        .list("/proc")
        .unwrap_or_default()
        .into_iter()
        .filter_map(|it| it.file_name()?.to_str()?.parse().ok());
    ids.filter(move |id| says(*id, "comm").trim() == name.get(..15).unwrap_or(name))
}

fn says(id: u32, file: &str) -> String {
    Files::default().read_text(format!("/proc/{id}/{file}")).ok().flatten().unwrap_or_default()
}

/// The id of the process called `name` in a container.
pub fn in_container(container: &str, name: &str) -> Option<u32> {
    named(name).find(|id| says(*id, "cgroup").contains(container))
}

/// The processor time that a process has used, in ticks.
pub fn ticks(id: u32) -> Option<u64> {
    let stat = says(id, "stat");
    stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().ok()).sum()
}

/// Gives the pod of a process the share of busy processors that a request of 250m would, and says whether it could.
pub fn give_pod_weight(id: u32) -> bool {
    let set = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, file, value) = match controllers {
            "" => ("/sys/fs/cgroup", "cpu.weight", "35"),
            _ if controllers.split(',').any(|it| it == "cpu") => ("/sys/fs/cgroup/cpu", "cpu.shares", "256"),
            _ => return None,
        };
        let pod = Path::new(group).ancestors().find(|it| {
            it.file_name().is_some_and(|name| {
                let name = name.to_string_lossy();
                name.starts_with("pod") || name.contains("-pod")
            })
        })?;
        std::fs::OpenOptions::new()
            .write(true)
            .open(format!("{top}{}/{file}", pod.display()))
            .and_then(|mut it| it.write_all(value.as_bytes()))
            .ok()
    };
    says(id, "cgroup").lines().find_map(set).is_some()
}

/// Asks `server` to stop while its `clients` stand still: it first has a moment to answer what they have sent, and
/// then one to say that it is going. A shell does it, so that the clients go on even if this process is killed.
pub async fn stop_unseen(server: u32, clients: &[u32]) -> Result<()> {
    let script = r#"trap '' HUP INT TERM; kill -STOP "$@"; sleep 0.4; kill -TERM "$0"; sleep 0.4; kill -CONT "$@""#;
    let ids: Vec<_> = [server].iter().chain(clients).map(u32::to_string).collect();
    let arguments: Vec<_> = ["-c", script].into_iter().chain(ids.iter().map(String::as_str)).collect();
    output("sh", &arguments).await.map(drop)
}

/// Stops this process where it stands, until something kills or continues it.
pub fn freeze() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
}
