//! A node's life as a process tree.
//!
//! [`launch`] starts xtask again for [`isolate`], which joins the node's cgroups and makes its namespaces. In those,
//! [`become_init`] sets up the network and the mounts and turns into systemd. A virtual machine's
//! [`isolate`] turns into QEMU instead.

use std::{
    convert::Infallible,
    fs::{self, File},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process, setsid};

use super::{NodeName, cgroup, mounts, network, state::State, vm};
use crate::files;

/// Returns the process that stays on the host as the parent of the node's init.
pub fn launch(state: &State, name: NodeName) -> Result<Child> {
    cgroup::create(state, name)?;
    let path = state.node(name).boot_log();
    let log = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    let mut command = state.internal("boot");
    command.arg(name.to_string()).current_dir("/").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    command.spawn().with_context(|| format!("cannot start {command:?}"))
}

pub fn isolate(state: &State, name: NodeName) -> Result<Infallible> {
    setsid().context("cannot detach from the terminal")?;
    cgroup::join_new(state, name)?;
    if state.node(name).is_vm() {
        return vm::become_qemu(state, name);
    }
    let init = state.internal("init");
    let mut command = Command::new("unshare");
    command.args(["--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts", "--propagation=private"]);
    command.args(["--fork", "--kill-child"]).arg(init.get_program()).args(init.get_args()).arg(name.to_string());
    Err(command.exec()).context("cannot start unshare")
}

pub fn become_init(state: &State, name: NodeName) -> Result<Infallible> {
    ensure!(getpid().is_init(), "this step runs only in a node's new namespaces; use `cargo xtask lab power on`");
    // /proc is still the host's, so this is the id by which the host knows this process.
    let pid = fs::read_link("/proc/self").context("cannot read /proc/self")?;
    files::write(&state.node(name).pid_file(), pid.as_os_str().as_encoded_bytes())?;
    rustix::system::sethostname(name.to_string().as_bytes()).context("cannot set the host name")?;
    network::plug_in(state, name)?;
    let hierarchies = cgroup::hierarchies("self")?;
    mounts::switch_root(state, name, &hierarchies)?;

    let mut systemd = Command::new("/sbin/init");
    systemd.env_clear().env("container", "kadm-lab");
    if !hierarchies.iter().any(cgroup::Hierarchy::is_unified) {
        // In a container, systemd takes its arguments for the kernel's command line.
        systemd.arg("SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1");
        systemd.args(["systemd.unified_cgroup_hierarchy=0", "systemd.legacy_systemd_cgroup_controller=1"]);
    }
    Err(systemd.exec()).context("cannot start systemd")
}

/// The node's systemd or QEMU, if it runs. Until then the node's root is still the host's, and nothing may enter it.
pub fn main_process(state: &State, name: NodeName) -> Option<Pid> {
    let pid = first_process(state, name)?;
    // A process that has died keeps its name until it is reaped, but not its executable.
    let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    (program.ends_with("systemd") || program.ends_with(vm::QEMU)).then_some(pid)
}

fn first_process(state: &State, name: NodeName) -> Option<Pid> {
    let pid = Pid::from_raw(files::read_text(state.node(name).pid_file()).ok()?.parse().ok()?)?;
    // The id may have passed to a stranger since it was written down.
    cgroup::contains(state, name, pid).then_some(pid)
}

/// Cuts the power of a node in any state, half-booted or off included.
pub fn halt(state: &State, name: NodeName) -> Result<()> {
    // The cable goes first, since a machine that loses power does not close its connections.
    network::unplug(state, name);
    if let Some(pid) = first_process(state, name) {
        // The kernel kills a whole process namespace with its first process.
        let _ = kill_process(pid, Signal::KILL);
    }
    cgroup::remove(state, name)?;
    files::remove(&state.node(name).pid_file())
}
