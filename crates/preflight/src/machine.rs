//! The hardware and the kernel.

use kadm_components::kubelet;
use kadm_config::{ControlPlane, layout};
use kadm_plan::{
    Disk, Observed, Result,
    kernel::{self, Module},
};

use crate::{
    findings::{Candidate, Findings, path_check},
    prepare::{
        kernel::{ALL_IPV6_FORWARDING, is_available, network_settings},
        unit,
    },
};

const MIB: u64 = 1 << 20;

pub fn check(files: &Observed, candidate: &Candidate<'_>, changes_kernel: bool, findings: &mut Findings) -> Result<()> {
    if !files.is_root()? {
        findings.fail("IsPrivilegedUser", "this user is not root", "run the command with sudo");
    }
    let read = |path: &str| files.text_or_empty(path);
    if candidate.control_plane.is_some() {
        let cores = read("/proc/cpuinfo").lines().filter(|line| line.starts_with("processor")).count();
        if cores == 1 {
            findings.fail("NumCPU", "a control-plane node needs 2 CPUs, and this machine has 1", "give it another");
        }
        let memory = read("/proc/meminfo").split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
        if let Some(mib) = memory.map(|kib| kib / 1024).filter(|mib| *mib < 1700) {
            findings.fail(
                "Mem",
                format!("a control-plane node needs 1700 MiB of memory, and this machine has {mib}"),
                "give it more",
            );
        }
    }
    let config = kubelet::configuration(candidate.cluster, candidate.node)?;
    let flag = unit::flags(files, candidate.node).get("fail-swap-on").map(|value| value != "false");
    if read("/proc/swaps").lines().count() > 1 && flag.unwrap_or(config["failSwapOn"] != false) {
        let remedy =
            "run `swapoff -a` and take swap out of /etc/fstab, or set `failSwapOn: false` in the KubeletConfiguration";
        // The kubelet may be given its flag in a file that kadm does not read.
        findings.warn("Swap", "swap is on, and by default the kubelet does not start then", remedy);
    }
    cgroups(files, findings);
    if changes_kernel {
        modules(files, candidate, findings)
    } else {
        network_sysctls(files, candidate, findings)
    }
    disks(files, candidate, findings);
    Ok(())
}

fn cgroups(files: &Observed, findings: &mut Findings) {
    let unified = files.read_text("/sys/fs/cgroup/cgroup.controllers").ok().flatten();
    let present = |name: &&str| match &unified {
        Some(list) => list.split_whitespace().any(|found| found == *name),
        None => files.exists(format!("/sys/fs/cgroup/{name}")),
    };
    let missing: Vec<_> = ["cpu", "cpuset", "memory", "pids"].into_iter().filter(|name| !present(name)).collect();
    if !missing.is_empty() {
        let remedy = "turn them on in the kernel's command line, such as `cgroup_enable=memory`, and reboot";
        findings.fail(
            "SystemVerification",
            format!("these cgroup controllers are missing: {}", missing.join(", ")),
            remedy,
        );
    }
}

fn modules(files: &Observed, candidate: &Candidate<'_>, findings: &mut Findings) {
    for module in Module::ALL.into_iter().filter(|_| candidate.cluster.has_builtin_network()) {
        if !is_available(files, module) {
            let message =
                format!("the built-in pod network needs the module {}, which modprobe cannot find", module.name);
            findings.fail(
                "SystemVerification",
                message,
                "install kmod and this kernel's modules, or boot the kernel that has them",
            );
        }
    }
}

fn network_sysctls(files: &Observed, candidate: &Candidate<'_>, findings: &mut Findings) {
    // kubeadm leaves that one out.
    let checked = network_settings(candidate.cluster).into_iter().filter(|setting| *setting != ALL_IPV6_FORWARDING);
    for setting in checked.filter(|setting| kernel::sysctl(files, setting).is_none_or(|value| value != "1")) {
        let (path, name) = (kernel::sysctl_path(setting).display().to_string(), setting.replace('/', "."));
        let (loss, first) = match setting.starts_with("net/bridge") {
            true => ("no Service on their own node", "modprobe br_netfilter; "),
            false => ("no other node", ""),
        };
        let remedy = format!("run `{first}sysctl -w {name}=1`, and put that setting in /etc/sysctl.d/");
        findings.fail(path_check("FileContent", &path), format!("{name} is off, so pods could reach {loss}"), remedy);
    }
}

fn disks(files: &Observed, candidate: &Candidate<'_>, findings: &mut Findings) {
    // etcd sets aside two log files of 64 MB as it starts.
    let etcd = candidate.control_plane.and_then(ControlPlane::own_etcd).map(|etcd| (etcd.data_dir.as_str(), 192));
    let agent = [(layout::STATE_DIR, 1), (layout::AGENT_FOLDERS[0], 64)];
    let agent =
        agent.into_iter().filter(|(folder, _)| candidate.cluster.kadm.agent && !files.location(folder).is_read_only);
    for (folder, needed) in
        [(layout::KUBERNETES_DIR, 1), (layout::KUBELET_DIR, 16)].into_iter().chain(etcd).chain(agent)
    {
        if let Some(free) = files.space(folder).map(|(bytes, _)| bytes / MIB).filter(|free| *free < needed) {
            findings.fail(
                "DiskSpace",
                format!("the disk that holds {folder} is full: {free} MiB are free"),
                format!("free at least {needed} MiB"),
            );
        }
    }
}
