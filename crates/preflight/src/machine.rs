//! The hardware and the kernel.

use kadm_components::kubelet;
use kadm_config::{Master, layout};
use kadm_engine::{Result, Run};
use kadm_host::{
    Files,
    kernel::{self, Module},
    process,
};

use crate::{
    Candidate, Findings, path_check,
    prepare::{
        kernel::{ALL_IPV6_FORWARDING, network_settings},
        unit,
    },
};

const MIB: u64 = 1 << 20;

pub async fn check(run: &Run, candidate: &Candidate<'_>, findings: &mut Findings) -> Result<()> {
    let files = &run.files;
    if !process::is_root() {
        findings.fail("IsPrivilegedUser", "this user is not root", "run the command with sudo");
    }
    let read = |path: &str| files.read_text(path).ok().flatten().unwrap_or_default();
    if candidate.master.is_some() {
        let cores = read("/proc/cpuinfo").lines().filter(|line| line.starts_with("processor")).count();
        if cores == 1 {
            findings.fail("NumCPU", "a master needs 2 CPUs, and this machine has 1", "give it another");
        }
        let memory = read("/proc/meminfo").split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
        if let Some(mib) = memory.map(|kib| kib / 1024).filter(|mib| *mib < 1700) {
            findings.fail(
                "Mem",
                format!("a master needs 1700 MiB of memory, and this machine has {mib}"),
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
    if run.changes_kernel {
        modules(candidate, findings).await
    } else {
        network_sysctls(candidate, findings)
    }
    disks(files, candidate, findings);
    Ok(())
}

fn cgroups(files: &Files, findings: &mut Findings) {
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

async fn modules(candidate: &Candidate<'_>, findings: &mut Findings) {
    for module in Module::ALL.into_iter().filter(|_| candidate.cluster.has_builtin_network()) {
        if !module.is_available().await {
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

fn network_sysctls(candidate: &Candidate<'_>, findings: &mut Findings) {
    // kubeadm leaves that one out.
    let checked = network_settings(candidate.cluster).into_iter().filter(|setting| *setting != ALL_IPV6_FORWARDING);
    for setting in checked.filter(|setting| kernel::sysctl(setting).is_none_or(|value| value != "1")) {
        let (path, name) = (kernel::sysctl_path(setting).display().to_string(), setting.replace('/', "."));
        let (loss, first) = match setting.starts_with("net/bridge") {
            true => ("no Service on their own node", "modprobe br_netfilter; "),
            false => ("no other node", ""),
        };
        let remedy = format!("run `{first}sysctl -w {name}=1`, and put that setting in /etc/sysctl.d/");
        findings.fail(path_check("FileContent", &path), format!("{name} is off, so pods could reach {loss}"), remedy);
    }
}

fn disks(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) {
    // etcd sets aside two log files of 64 MB as it starts.
    let etcd = candidate.master.and_then(Master::own_etcd).map(|etcd| (etcd.data_dir.as_str(), 192));
    let agent = [(layout::STATE_DIR, 1), (layout::AGENT_FOLDERS[0], 64)];
    let agent = agent.into_iter().filter(|(folder, _)| candidate.cluster.kadm.agent && !files.is_read_only(folder));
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
