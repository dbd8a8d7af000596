//! A node that is a virtual machine. QEMU runs beside the switch, with a tap for a port.
//!
//! Commands reach it by SSH, through a second card that leads only to the switch's loopback. A partition therefore
//! leaves it within reach, as it does a namespace node.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::File,
    io::IsTerminal,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command},
};

use anyhow::{Context, Result};

use super::{NodeName, Version, host, network, release, root, state::State};
use crate::{files, process::quote, process::run};

pub const QEMU: &str = "qemu-system-x86_64";
/// QEMU's user network gives the guest this address.
const CONTROL_ADDRESS: &str = "10.0.2.15/24";
const CONTROL_MAC: &str = "02:00:0a:00:02:0f";

/// Whether virtual machines run on the real processor. `/dev/kvm` alone does not show that: without the processor's
/// help it runs only kernels that were built for it.
pub fn has_kvm() -> bool {
    let flags = files::read_text("/proc/cpuinfo").unwrap_or_default();
    flags.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

pub fn prepare(state: &State) -> Result<()> {
    let _lock = state.lock_cache("vm-tools")?;
    host::install_missing(&[(QEMU, &["qemu-system-x86"]), ("mke2fs", &["e2fsprogs"]), ("ssh", &["openssh-client"])])?;
    files::build_once(&key(state).with_file_name(""), |dir| {
        run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(dir.join("key"))).map(drop)
    })?;
    root::ensure_for_vms(state)
}

fn key(state: &State) -> PathBuf {
    state.cache().join("ssh").join("key")
}

/// The files by which the guest finds its two cards and lets the lab in.
pub fn access_files(state: &State, name: NodeName) -> Result<[(&'static str, String); 4]> {
    let card = |mac: &str, settings: &str| {
        format!("[Match]\nMACAddress={mac}\n[Network]\nLinkLocalAddressing=no\n{settings}\n")
    };
    let own = format!("Address={}/24\nGateway={}", name.address(), network::GATEWAY);
    Ok([
        ("/etc/fstab", "/dev/vda / ext4 defaults 0 0\n".into()),
        ("/etc/systemd/network/10-lab.network", card(&name.mac_address(), &own)),
        ("/etc/systemd/network/20-control.network", card(CONTROL_MAC, &format!("Address={CONTROL_ADDRESS}"))),
        ("/root/.ssh/authorized_keys", files::read_text(key(state).with_extension("pub"))?),
    ])
}

/// Makes the node's disk from the same layers that a namespace node mounts.
pub fn make_disk(state: &State, name: NodeName, version: Version) -> Result<()> {
    let dir = state.node(name);
    let tools = dir.upper().join(format!("{}/{version}/bin", &release::MOUNT[1..]));
    files::create_dir(&tools)?;
    let script = r#"mount -t overlay overlay -o "lowerdir=$2:$1" "$3"; mount --bind "$4" "$3/var"
        mount --bind "$5" "$3/$6"; exec mke2fs -q -t ext4 -d "$3" "$7" 20G"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]);
    command.args([state.vm_root(), dir.upper(), dir.mount_point(), dir.var()]);
    command.arg(state.releases().join(format!("{version}/bin"))).arg(tools.strip_prefix(dir.upper())?).arg(dir.disk());
    run(&mut command).with_context(|| format!("cannot make the disk of {name}"))?;
    files::remove(&dir.upper())?;
    files::remove(&dir.var())
}

pub fn become_qemu(state: &State, name: NodeName) -> Result<Infallible> {
    let (dir, root) = (state.node(name), state.vm_root());
    files::write(&dir.pid_file(), process::id().to_string())?;
    network::add_tap(state, name)?;
    let mut command = network::beside_switch(state, QEMU);
    // Under emulation, older processor models hang the guest's kernel now and then.
    command.args(if has_kvm() { ["-accel", "kvm", "-cpu", "host"] } else { ["-accel", "tcg", "-cpu", "max"] });
    command.args(["-smp", "2", "-m", "3G", "-nodefaults", "-display", "none", "-serial", "stdio"]);
    command.arg("-kernel").arg(root.join("vmlinuz")).arg("-initrd").arg(root.join("initrd.img"));
    command.args(["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off damon_stat.enabled=0"]);
    // What the guest has sent to its disk outlives QEMU in the host's cache, and what it has not sent is lost.
    command.args(["-drive", &format!("file={},format=raw,if=virtio,cache=unsafe", dir.disk().display())]);
    command.args(["-device", "virtio-rng-pci"]);
    let switch = format!("tap,ifname={},script=no,downscript=no", network::port(name));
    command.args(["-nic", &format!("{switch},model=virtio-net-pci,mac={}", name.mac_address())]);
    let control = format!("user,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{}-:22", ssh_port(name));
    command.args(["-nic", &format!("{control},model=virtio-net-pci,mac={CONTROL_MAC}")]);
    Err(command.exec()).context("cannot start QEMU")
}

fn ssh_port(name: NodeName) -> u16 {
    22_000 + u16::from(name.address().octets()[3])
}

/// A command that runs `words` in the guest.
pub fn ssh(state: &State, name: NodeName, words: &[OsString]) -> Command {
    let mut command = network::beside_switch(state, "ssh");
    command.args(["-F", "none", "-q", "-p", &ssh_port(name).to_string(), "-i"]).arg(key(state));
    // The other key exchanges take an emulated processor much longer.
    let options = ["KexAlgorithms=curve25519-sha256", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"];
    command.args(options.iter().chain(&["BatchMode=yes", "ConnectTimeout=30"]).flat_map(|option| ["-o", option]));
    command.args(std::io::stdin().is_terminal().then_some("-t")).args(["root@127.0.0.1", "exec"]);
    command.args(words.iter().map(|word| quote(&word.to_string_lossy())));
    command
}

/// Copies `/var/log` from the disk to where a namespace node has it. A disk that lost its power is first repaired
/// from its journal, as its next boot would do.
pub fn extract_logs(disk: &Path, is_on: bool, var: &Path) -> Result<()> {
    files::remove(var)?;
    files::create_dir(var)?;
    if !is_on {
        // It ends with 1 when it has repaired something.
        let _ = run(Command::new("e2fsck").args(["-y", "-E", "journal_only"]).arg(disk));
    }
    run(Command::new("debugfs").args(["-c", "-R", &format!("rdump /var/log {}", var.display())]).arg(disk)).map(drop)
}
