//! The hardware and the kernel.

use kadm_components::kubelet;
use kadm_config::{Master, layout};
use kadm_engine::Result;
use kadm_host::{Files, process};

use crate::{Candidate, Findings, path_check};

const MIB: u64 = 1 << 20;

pub fn check(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) -> Result<()> {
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
    let is_off = |field: &str, flag: &str| {
        config[field] == false || candidate.node.registration.kubelet_extra_args.get(flag) == Some("false")
    };
    if read("/proc/swaps").lines().count() > 1 && !is_off("failSwapOn", "fail-swap-on") {
        let remedy =
            "run `swapoff -a` and take swap out of /etc/fstab, or set `failSwapOn: false` in the KubeletConfiguration";
        // The kubelet may be given its flag in a file that kadm does not read.
        findings.warn("Swap", "swap is on, and by default the kubelet does not start then", remedy);
    }
    let refuses_v1 = config["failCgroupV1"] == true
        || (candidate.cluster.release().refuses_cgroup_v1 && !is_off("failCgroupV1", "fail-cgroupv1"));
    cgroups(files, refuses_v1, findings);
    forwarding(&read, candidate, findings);
    disks(files, candidate, findings);
    Ok(())
}

fn cgroups(files: &Files, refuses_v1: bool, findings: &mut Findings) {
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
    if unified.is_none() && refuses_v1 {
        let remedy = "boot with cgroup v2, or set `failCgroupV1: false` in the KubeletConfiguration";
        findings.fail("SystemVerification", "this machine has cgroup v1, which the kubelet would refuse", remedy);
    }
}

fn forwarding(read: &impl Fn(&str) -> String, candidate: &Candidate<'_>, findings: &mut Findings) {
    for range in candidate.cluster.config.networking.service_subnet.iter() {
        let setting = if range.addr().is_ipv4() { "net/ipv4/ip_forward" } else { "net/ipv6/conf/default/forwarding" };
        let (path, name) = (format!("/proc/sys/{setting}"), setting.replace('/', "."));
        if read(&path).trim() != "1" {
            let remedy = format!("run `sysctl -w {name}=1`, and put that setting in /etc/sysctl.d/");
            findings.fail(
                path_check("FileContent", &path),
                format!("{name} is off, so pods could reach no other node"),
                remedy,
            );
        }
    }
}

fn disks(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) {
    // etcd sets aside two log files of 64 MB as it starts.
    let etcd = candidate.master.and_then(Master::own_etcd).map(|etcd| (etcd.data_dir.as_str(), 192));
    let agent = candidate.cluster.kadm.agent.then_some((layout::STATE_DIR, 64));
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
