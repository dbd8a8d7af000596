//! The files that a new node has on top of the shared root.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::json;

use super::{Containerd, Machine, NodeName, Version, config, network::GATEWAY, release, root, state::State, vm};
use crate::{digest::sha256, files, process::run};

pub const KADM: &str = "/usr/local/bin/kadm";

/// The lab's stand-in for a pod network.
pub const POD_NETWORK: &str = "/etc/cni/net.d/10-lab.conflist";

/// These would wake up in the middle of a test.
const TIMERS: [&str; 4] = ["apt-daily-upgrade.timer", "apt-daily.timer", "dpkg-db-backup.timer", "fstrim.timer"];
const MASKED_IN_NAMESPACES: [&str; 13] = [
    // Debian's own etcd would take the cluster's ports.
    "etcd.service",
    // These act on the kernel or the devices, which belong to the host.
    "console-getty.service",
    "getty.target",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-remount-fs.service",
    "systemd-udevd.service",
];

pub fn create(state: &State, name: NodeName, version: Version, machine: Machine) -> Result<()> {
    let dir = state.node(name);
    files::create_dir(&state.nodes())?;
    fs::create_dir(&dir.0).with_context(|| format!("cannot add {name}; does the lab have it already?"))?;
    files::create_dir(&dir.overlay_work())?;
    files::create_dir(&dir.mount_point())?;

    let on_node = |path: &str| dir.upper().join(path.trim_start_matches('/'));
    let mut contents = vec![
        ("/etc/hostname", format!("{name}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n{} {name}\n", name.address())),
        ("/etc/machine-id", format!("{}\n", &sha256(name.to_string().as_bytes())[..32])),
        // Nothing answers there, so a look-up fails at once. CoreDNS would take a loopback address for a loop.
        ("/etc/resolv.conf", format!("nameserver {GATEWAY}\n")),
        ("/usr/lib/systemd/system/kubelet.service", include_str!("files/kubelet.service").into()),
    ];
    let mut masked = TIMERS.to_vec();
    let root = match machine {
        Machine::Virtual => {
            vm::prepare(state)?;
            contents.extend(vm::access_files(state, name)?);
            contents.push((config::PATH, config::for_own_kernel(version)));
            state.vm_root()
        }
        Machine::Namespaces(_) => {
            contents.extend([
                (POD_NETWORK, pod_network(name)),
                ("/etc/containerd/config.toml", include_str!("files/containerd.toml").into()),
                (config::PATH, config::in_mode(version, state.proxy_mode())),
            ]);
            masked.extend(MASKED_IN_NAMESPACES);
            state.root()
        }
    };
    run(Command::new("cp").arg("--archive").arg(root.join("var")).arg(dir.var()))?;
    contents.iter().try_for_each(|(path, content)| files::write(&on_node(path), content))?;
    masked.iter().try_for_each(|unit| files::symlink("/dev/null", &on_node("/etc/systemd/system").join(unit)))?;

    let install = |folder: &str, program: &&str| {
        files::symlink(format!("{}/{folder}/bin/{program}", release::MOUNT), &on_node("/usr/bin").join(program))
    };
    if machine == Machine::Namespaces(Containerd::V2) {
        root::newer_programs(state)?;
        let folder = format!("{}/usr", root::NEWER_SUITE);
        ["containerd", "containerd-shim-runc-v2", "ctr"].iter().try_for_each(|program| install(&folder, program))?;
    }
    release::TOOLS.iter().try_for_each(|tool| install(&version.to_string(), tool))
}

/// Only for a node that is off: a mounted overlay must not be changed from underneath.
pub fn install_kadm(state: &State, name: NodeName, kadm: &Path) -> Result<()> {
    files::copy(kadm, &state.node(name).upper().join(KADM.trim_start_matches('/')))
}

fn pod_network(name: NodeName) -> String {
    let bridge = json!({
        "type": "bridge",
        "bridge": "cni0",
        "hairpinMode": true,
        "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": name.pod_subnet()},
    });
    format!("{:#}\n", json!({"name": "lab", "cniVersion": "1.0.0", "plugins": [bridge]}))
}
