//! A node's file systems. They are mounted in its own namespace only, so they go when it does.

use std::{env, ffi::CString, path::Path, process::Command};

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::{NodeName, cgroup::Hierarchy, release, state::State};
use crate::{files, process::run};

/// The kubelet insists on these values, and the settings are machine-wide. It is shown files that already have them.
const KUBELET_SETTINGS: [(&str, u32); 6] = [
    ("kernel/keys/root_maxbytes", 25_000_000),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
];

/// Assembles the node's root and makes it the caller's.
pub fn switch_root(state: &State, name: NodeName, hierarchies: &[Hierarchy]) -> Result<()> {
    let dir = state.node(name);
    let root = dir.mount_point();
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        state.root().display(),
        dir.upper().display(),
        dir.overlay_work().display()
    );
    mount_new("overlay", &root, &layers)?;
    // The upper layer of a container's overlay cannot itself be on an overlay.
    bind(&dir.var(), &root.join("var"))?;
    let releases = root.join(release::MOUNT.trim_start_matches('/'));
    files::create_dir(&releases)?;
    bind(&state.releases(), &releases)?;
    make_read_only(&releases)?;
    mount_new("tmpfs", &root.join("run"), "mode=755")?;
    mount_new("tmpfs", &root.join("tmp"), "mode=1777")?;
    mount_new("sysfs", &root.join("sys"), "")?;
    make_read_only(&root.join("sys"))?;
    mount_proc(&root)?;
    mount_dev(&root.join("dev"))?;
    mount_cgroups(&root.join("sys/fs/cgroup"), hierarchies)?;

    env::set_current_dir(&root).context("cannot enter the node's root")?;
    // This stacks the old root on the new one, from where it can be detached.
    rustix::process::pivot_root(".", ".").context("cannot switch to the node's root")?;
    mount::unmount(".", UnmountFlags::DETACH).context("cannot detach the host's root")?;
    env::set_current_dir("/").context("cannot enter the node's root")?;
    // Mounts that the kubelet makes have to reach its pods.
    mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)
        .context("cannot share the node's mounts")
}

/// Of the kernel's settings only the network's belong to the node, so only those can be written.
fn mount_proc(root: &Path) -> Result<()> {
    mount_new("proc", &root.join("proc"), "")?;
    let settings = root.join("proc/sys");
    bind(&settings, &settings)?;
    bind(&settings.join("net"), &settings.join("net"))?;
    make_read_only(&settings)?;
    // The kubelet and kadm tell a reboot by the boot's id, and the shared kernel keeps its own.
    let boot = ("kernel/random/boot_id", files::read_text(settings.join("kernel/random/uuid"))?);
    for (setting, text) in KUBELET_SETTINGS.map(|(name, value)| (name, format!("{value}\n"))).into_iter().chain([boot])
    {
        let stand_in = root.join("run/lab/sysctl").join(setting);
        files::write(&stand_in, text)?;
        bind(&stand_in, &settings.join(setting))?;
    }
    Ok(())
}

fn mount_dev(dev: &Path) -> Result<()> {
    mount_new("tmpfs", dev, "mode=755")?;
    let harmless = ["full", "null", "random", "tty", "urandom", "zero"].map(|device| format!("/dev/{device}"));
    run(Command::new("cp").arg("--archive").args(harmless).arg(dev))?;
    mount_new("devpts", &dev.join("pts"), "newinstance,ptmxmode=666")?;
    mount_new("tmpfs", &dev.join("shm"), "mode=1777")?;
    // The kubelet and systemd need these two to exist, and the real ones are the host's.
    files::symlink("null", &dev.join("kmsg"))?;
    files::symlink("null", &dev.join("console"))?;
    files::symlink("pts/ptmx", &dev.join("ptmx"))
}

/// In the node's cgroup namespace, each of these shows the node's own group as its top.
fn mount_cgroups(top: &Path, hierarchies: &[Hierarchy]) -> Result<()> {
    if hierarchies.iter().any(Hierarchy::is_unified) {
        return mount_new("cgroup2", top, "");
    }
    mount_new("tmpfs", top, "mode=755")?;
    for Hierarchy { controllers, .. } in hierarchies {
        match controllers.strip_prefix("name=") {
            Some(name) => mount_new("cgroup", &top.join(name), &format!("none,{controllers}"))?,
            None => mount_new("cgroup", &top.join(controllers), controllers)?,
        }
        if controllers.contains(',') {
            controllers.split(',').try_for_each(|controller| files::symlink(controllers, &top.join(controller)))?;
        }
    }
    Ok(())
}

fn mount_new(kind: &str, target: &Path, options: &str) -> Result<()> {
    files::create_dir(target)?;
    mount::mount(kind, target, kind, MountFlags::empty(), CString::new(options)?.as_c_str())
        .with_context(|| format!("cannot mount {kind} on {} with the options {options:?}", target.display()))
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    mount::mount_bind(source, target)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

fn make_read_only(target: &Path) -> Result<()> {
    mount::mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")
        .with_context(|| format!("cannot make {} read-only", target.display()))
}
