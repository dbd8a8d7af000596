//! Tests of the lab itself. They use the real kubeadm, so that they hold whatever state kadm is in.
#![cfg(feature = "lab")]

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use xtask::{Counter, Node, eventually, lab};

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");
const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_node_runs_scripts_and_keeps_files() -> Result<()> {
    let lab = lab!()?;
    let node = lab.add_node("w2")?;
    assert_eq!(node.ok("hostname")?, "w2");
    assert_eq!(node.ok("kubeadm version -o short")?, format!("v{}", lab.version()));
    assert_eq!(node.ok("systemctl --failed --no-legend")?, "");
    assert!(node.ok("ctr -n k8s.io images list -q")?.contains("lab.test/busybox:1"));
    assert!(lab.add_node("w2").is_err());

    let output = node.sh("echo out; echo err >&2; exit 3")?;
    assert_eq!((output.status.code(), output.stdout.as_str(), output.stderr.as_str()), (Some(3), "out\n", "err\n"));
    assert!(node.ok("echo $((6 * 7)) >&2; false").unwrap_err().to_string().contains("42"));
    assert!(node.spawn("sleep 1000")?.wait_for(Duration::from_millis(300)).is_err());
    eventually("the late script to be gone", MINUTE, || node.ok("not pgrep -x sleep"))?;

    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    node.write("/srv/it's new/file", &bytes)?;
    assert!(node.read_bytes("/srv/it's new/file")? == bytes);
    Ok(())
}

#[test]
fn a_power_cut_keeps_the_disk_and_a_partition_stops_packets() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    let ping = format!("busybox ping -c 1 -W 1 {}", cp.address());
    worker.ok(&ping)?;

    cp.ok("touch /etc/kept /var/kept /run/lost; systemd-run sleep 1000")?;
    cp.power_off()?;
    assert!(cp.sh("true").is_err());
    assert!(!worker.sh(&ping)?.status.success());
    cp.power_on()?;
    cp.ok("test -e /etc/kept; test -e /var/kept; test ! -e /run/lost; not pgrep -x sleep")?;
    eventually("an answer after the power cut", MINUTE, || worker.ok(&ping))?;

    cp.partition()?;
    assert!(!worker.sh(&ping)?.status.success());
    cp.power_off()?;
    cp.power_on()?;
    assert!(!worker.sh(&ping)?.status.success());
    cp.heal()?;
    eventually("an answer after the partition", MINUTE, || worker.ok(&ping)).map(drop)
}

#[test]
fn a_cluster_works_and_leaves_the_host_as_it_was() -> Result<()> {
    let before = host_settings()?;
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    kubeadm_cluster(&cp, &worker)?;

    let serve = "mkdir /www; echo hello >/www/index.html; exec httpd -f -p 8080 -h /www";
    let run = format!("kubectl run web --image=lab.test/busybox:1 --port=8080 -- sh -c '{serve}'");
    eventually("the default service account", MINUTE, || cp.ok(&run))?;
    cp.ok("kubectl expose pod web")?;
    let fetch = "curl -sSf -m 2 $(kubectl get service web -o jsonpath={.spec.clusterIP}):8080";
    assert_eq!(eventually("the worker's pod to answer the control-plane node", MINUTE, || cp.ok(fetch))?, "hello");

    assert_eq!(host_settings()?, before);
    assert!(!traces()?.is_empty());
    drop(lab);
    assert_no_traces()
}

#[test]
fn down_cleans_up_after_a_killed_run() -> Result<()> {
    // This fills the cache, so that the kill below falls while nodes are booting.
    lab!()?.add_node("cp1")?;
    let mut up = Command::new(XTASK).args(["lab", "up", "--bare", "--workers=3"]).stdout(Stdio::null()).spawn()?;
    let booting = eventually("a node to begin its boot", 5 * MINUTE, || Ok(fs::read(lab_dir()?.join("nodes/w1/pid"))?));
    up.kill()?;
    up.wait()?;
    booting?;
    assert!(!traces()?.is_empty());
    assert!(Command::new(XTASK).args(["lab", "down"]).status()?.success());
    assert_no_traces()
}

#[test]
fn a_failed_test_saves_logs_even_of_a_node_that_is_off() -> Result<()> {
    let failing = thread::Builder::new().name("a_test_that_fails_on_purpose".into()).spawn(|| -> Result<()> {
        let lab = lab!()?;
        let node = lab.add_node("cp1")?;
        node.write("/var/log/pods/example/0.log", "a pod's words")?;
        node.ok("echo last words | systemd-cat")?;
        eventually("the journal", MINUTE, || node.ok("journalctl --flush; journalctl --grep 'last words'"))?;
        node.power_off()?;
        panic!("on purpose");
    })?;
    assert!(failing.join().is_err());
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../lab-logs/a_test_that_fails_on_purpose");
    assert!(fs::read_to_string(logs.join("cp1/journal.log"))?.contains("last words"));
    assert_eq!(fs::read_to_string(logs.join("cp1/pods/example/0.log"))?, "a pod's words");
    fs::remove_dir_all(logs)?;
    assert_no_traces()
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_counter_sees_kubeadms_outage_and_none_at_rest() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    kubeadm_cluster(&cp, &worker)?;

    let counter = Counter::start(&worker, &cp)?;
    thread::sleep(Duration::from_secs(5));
    let idle = counter.finish()?;
    println!("At rest:\n{idle}");
    assert!(idle.is_clean() && idle.longest_gap < Duration::from_secs(2));
    assert!(idle.requests >= 190 && idle.acknowledged_writes >= 38);

    // To the counter, a write that someone deletes is one that the cluster lost.
    let counter = Counter::start(&worker, &cp)?;
    let delete = "kubectl delete configmap write-0-0 -n $(kubectl get ns -o name | grep -o 'lab-counter.*' | tail -1)";
    eventually("the first write", MINUTE, || cp.ok(delete))?;
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    let edited = cp.read(manifest)?.replace("- kube-apiserver\n", "- kube-apiserver\n    - --event-ttl=2h\n");
    cp.write(manifest, edited)?;
    let replaced = "pgrep -f '^kube-apiserver --event-ttl'; kubectl get --raw /readyz --request-timeout=2s";
    eventually("the new API server", 3 * MINUTE, || cp.ok(replaced))?;
    let outage = counter.finish()?;
    println!("With the manifest edited:\n{outage}");
    assert!(outage.failed > 40 && outage.longest_gap > Duration::from_secs(2));
    assert_eq!(outage.lost_writes, 1);
    Ok(())
}

fn kubeadm_cluster(cp: &Node, worker: &Node) -> Result<()> {
    [cp, worker].into_iter().try_for_each(Node::prepare_for_kubeadm)?;
    cp.ok("kubeadm init --config /root/cluster.yaml")?;
    worker.ok(&cp.ok("kubeadm token create --print-join-command")?)?;
    cp.ok("kubectl wait --for=condition=Ready --timeout=120s node cp1 w1").map(drop)
}

fn lab_dir() -> Result<PathBuf> {
    Ok(fs::canonicalize(env::var("KADM_LAB_DIR").unwrap_or_else(|_| "/var/tmp/kadm-lab".into()))?)
}

/// The machine-wide settings that systemd, the kubelet and kube-proxy like to change, and the host's links.
fn host_settings() -> Result<String> {
    let script = "cd /proc/sys; grep . fs/file-max fs/nr_open kernel/core_pattern kernel/hostname kernel/keys/root_* \
        kernel/panic kernel/panic_on_oops kernel/pid_max net/ipv4/ip_forward vm/overcommit_memory vm/panic_on_oom; \
        ls /sys/class/net";
    Ok(String::from_utf8(Command::new("sh").args(["-c", script]).output()?.stdout)?)
}

/// The lab's cgroups, processes and mounts. A namespace lives only through a process or a mount, so those count too.
fn traces() -> Result<Vec<String>> {
    let dir = lab_dir()?;
    let hash = digest(&SHA256, dir.as_os_str().as_bytes());
    let prefix = hash.as_ref()[..4].iter().fold("kadm-lab-".to_owned(), |text, byte| format!("{text}{byte:02x}"));
    let groups = Command::new("find").args(["/sys/fs/cgroup", "-name", &format!("{prefix}-*"), "-prune"]).output()?;
    let mut traces: Vec<_> = String::from_utf8(groups.stdout)?.lines().map(String::from).collect();
    for process in fs::read_dir("/proc")?.flatten().map(|entry| entry.path()) {
        if fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| groups.contains(&prefix)) {
            traces.push(process.display().to_string());
        }
    }
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    traces.extend(mounts.lines().filter(|line| line.contains(&format!("{}/", dir.display()))).map(String::from));
    Ok(traces)
}

fn assert_no_traces() -> Result<()> {
    // Another run may have been waiting for the lab, and its nodes are not leftovers.
    let lock = File::open(lab_dir()?.join("lock"))?;
    lock.lock()?;
    eventually("the lab's last processes to be reaped", Duration::from_secs(5), || {
        let traces = traces()?;
        ensure!(traces.is_empty(), "the lab left {traces:#?}");
        Ok(())
    })?;
    ensure!(!lab_dir()?.join("nodes").exists(), "the lab left its nodes' disks");
    Ok(())
}
