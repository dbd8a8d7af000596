//! The Debian file systems that nodes share and none writes to.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{images, state::State};
use crate::{files, process::run};

const STAMP: &str = "recipe";
/// The last suite whose systemd runs on a host with cgroup v1.
const SUITE: &str = "trixie";
/// The suite that has containerd 2.
pub const NEWER_SUITE: &str = "forky";
const PACKAGES: &str = "busybox-static,ca-certificates,conntrack,containerd,containernetworking-plugins,curl,dbus,\
    etcd-client,iproute2,iptables,jq,kmod,netbase,nftables,openssl,procps,runc,systemd,systemd-sysv";
const NAMESPACE_PACKAGES: &str = "etcd-server,ethtool,faketime";
const VM_PACKAGES: &str = "dropbear,firewalld,initramfs-tools,linux-image-cloud-amd64,udev";

fn recipe(state: &State) -> String {
    let packages = [PACKAGES, NAMESPACE_PACKAGES, VM_PACKAGES].join(" ");
    format!("{SUITE} {NEWER_SUITE} {packages} images-{} {}\n", images::REVISION, state.proxy_mode())
}

/// Refuses to add to a cache that was made by another recipe.
pub fn check_cache(state: &State) -> Result<()> {
    let is_current = files::read_text(state.cache().join(STAMP)).is_ok_and(|stamp| stamp == recipe(state));
    ensure!(is_current, "the lab was started with another KADM_LAB_PROXY or an older xtask; run `cargo xtask lab up`");
    Ok(())
}

/// Builds the namespace nodes' root unless the cache has it. No node may exist, since an outdated cache is thrown away.
pub fn ensure(state: &State) -> Result<()> {
    if check_cache(state).is_err() {
        files::remove(&state.cache())?;
        files::write(&state.cache().join(STAMP), recipe(state))?;
    }
    files::build_once(&state.root(), |dir| {
        eprintln!("lab: building the nodes' root from Debian {SUITE} (once)");
        bootstrap(SUITE, &["--variant=minbase", &format!("--include={PACKAGES},{NAMESPACE_PACKAGES}")], dir)
    })
}

pub fn ensure_for_vms(state: &State) -> Result<()> {
    let _lock = state.lock_cache("vm")?;
    files::build_once(&state.vm_root(), |dir| {
        eprintln!("lab: building the virtual machines' root from Debian {NEWER_SUITE} (once)");
        // An emulated processor takes long to unpack the usual initrd, which has every driver.
        let small_initrd = r#"--setup-hook=cd "$1"; mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d
            printf 'MODULES=list\nCOMPRESS=gzip\n' >etc/initramfs-tools/conf.d/lab
            printf 'virtio_pci\nvirtio_blk\next4\n' >usr/share/initramfs-tools/modules.d/lab"#;
        let services = r#"--customize-hook=chroot "$1" sh -ec 'systemctl disable firewalld
            systemctl enable systemd-networkd; ldconfig; journalctl --update-catalog; /usr/lib/systemd/systemd-update-done'"#;
        let include = format!("--include={PACKAGES},{VM_PACKAGES}");
        bootstrap(NEWER_SUITE, &["--variant=minbase", &include, small_initrd, services], dir)
    })
}

/// Unpacks the newer suite's containerd and etcd beside the releases, and gives the folder of their programs.
pub fn newer_programs(state: &State) -> Result<PathBuf> {
    let (_lock, dir) = (state.lock_cache(NEWER_SUITE)?, state.releases().join(NEWER_SUITE));
    files::build_once(&dir, |dir| {
        eprintln!("lab: fetching containerd and etcd from Debian {NEWER_SUITE} (once)");
        bootstrap(NEWER_SUITE, &["--variant=extract", "--include=containerd,etcd-client,etcd-server"], dir)
    })?;
    Ok(dir.join("usr/bin"))
}

fn bootstrap(suite: &str, options: &[&str], dir: &Path) -> Result<()> {
    // mmdebstrap mounts /dev and /proc in the target. In namespaces of its own, a killed run leaves neither.
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "mmdebstrap"]);
    // A mirror's copy of Debian testing is dated for a week only. Its signature is still checked.
    command.args((suite == NEWER_SUITE).then_some(r#"--aptopt=Acquire::Check-Valid-Until "false""#));
    run(command.args(options).arg(suite).arg(dir))
        .with_context(|| format!("cannot get Debian {suite}; check that apt can reach a Debian mirror"))
        .map(drop)
}
