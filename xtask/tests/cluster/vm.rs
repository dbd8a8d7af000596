//! Nodes with a kernel of their own: no module loaded, cgroup v2, kube-proxy's default mode, and true power cuts.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::{Lab, Machine, Node, eventually, give_default_proxy_mode, lab};

use crate::{
    stock::{init_as_the_readme_says, join_line, reaches, readme, serve_from, traces},
    support::*,
    sweep::{first_step, freeze, seed},
};

const IS_READY: &str = "kubectl wait --for=condition=Ready --timeout=240s node --all";

/// A control-plane node of namespaces, a stock virtual machine, and the line that joins it.
fn mixed(lab: &Lab) -> Result<(Node, Node, String)> {
    let (cp, worker) = (lab.add_node("cp1")?, lab.add_machine("w1", Machine::Virtual)?);
    let join = init_as_the_readme_says(lab, &cp, "")?;
    give_default_proxy_mode(&cp, &[&worker])?;
    Ok((cp, worker, join))
}

fn kernel_traces(node: &Node) -> Result<String> {
    Ok([traces(node)?, node.ok("lsmod | sed -n /^br_netfilter/p")?].join("\n"))
}

/// `set_up` gives the runtime `driver`, whose pods are in `cgroup`.
fn a_worker_joins(set_up: &str, driver: &str, cgroup: &str) -> Result<()> {
    let lab = lab!()?;
    let (cp, worker, join) = mixed(&lab)?;
    let nodes = [&cp, &worker];
    worker.ok(&format!(
        "{set_up}\nlsmod | not grep -E '^(br_netfilter|nf_conntrack)'; test -e /sys/fs/cgroup/cgroup.controllers"
    ))?;
    let before = kernel_traces(&worker)?;

    timed("join", || worker.ok(&join))?;
    cp.ok(IS_READY)?;
    serve_from(&cp, &nodes)?;
    timed("both Services", || reaches(&cp, &worker, &nodes))?;
    worker.ok(&format!(
        "grep 'cgroupDriver: {driver}' /var/lib/kubelet/config.yaml; grep {cgroup} /proc/$(pgrep -x httpd)/cgroup"
    ))?;
    assert_eq!(worker.ok("curl -s 127.0.0.1:10249/proxyMode")?, "iptables");
    assert_eq!(cp.ok("curl -s 127.0.0.1:10249/proxyMode")?, lab.proxy_mode().to_string());

    timed("a boot", || worker.power_off().and_then(|()| worker.power_on()))?;
    timed("both Services after the power cut", || reaches(&cp, &worker, &nodes))?;

    worker.ok("kadm reset --force")?;
    same(&before, &kernel_traces(&worker)?)
}

#[test]
#[ignore = "it boots a virtual machine; `cargo xtask sweep vm` runs it"]
fn a_stock_worker_joins_with_the_cgroupfs_driver() -> Result<()> {
    a_worker_joins("", "cgroupfs", "/kubepods/")
}

#[test]
#[ignore = "it boots a virtual machine; `cargo xtask sweep vm` runs it"]
fn a_stock_worker_joins_with_the_systemd_driver() -> Result<()> {
    let set_up = "containerd config dump | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >config.toml
                  mv config.toml /etc/containerd/; systemctl restart containerd; sync";
    a_worker_joins(set_up, "systemd", "/kubepods.slice/")
}

/// `count` different steps out of `steps`, which the seed picks.
fn moments(count: usize, steps: usize) -> Vec<usize> {
    let (mut left, mut state): (Vec<_>, _) = ((1..=steps).collect(), seed());
    let pick = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        left.remove((state >> 33) % left.len())
    };
    (0..count).map(pick).collect()
}

#[test]
#[ignore = "it boots a virtual machine; `cargo xtask sweep vm` runs it"]
fn a_command_finishes_after_a_power_cut_at_any_of_ten_moments() -> Result<()> {
    // The command is printed, so the token stays in a file.
    const JOIN: &str = "kadm join --token $(cat string)";
    // Each of these phases is given the number of changes that it makes at least.
    const PHASES: [(&str, usize); 3] = [("certs", 1), ("kubeconfig", 1), ("manifests", 6)];
    let phase = |name: &str| format!("kadm phase {name} --root /srv/master --config master.yaml");
    let lab = lab!()?;
    let (cp, worker, join) = mixed(&lab)?;
    worker.write("/root/string", join.rsplit(' ').next().unwrap_or_default())?;
    worker.ok("(echo 'encryptionAlgorithm: ECDSA-P256'; cat cluster.yaml) >master.yaml; sync; echo unsaved >canary")?;
    worker.power_off().and_then(|()| worker.power_on())?;
    worker.ok("test ! -s canary").context("the power cut kept the page cache")?;
    let (before, mut listings) = (kernel_traces(&worker)?, Vec::new());

    let phase_steps: Vec<_> =
        PHASES.iter().flat_map(|&(name, steps)| (1..=steps).map(move |step| (name, step))).collect();
    for (round, step) in moments(10, 20).into_iter().enumerate().skip(first_step().saturating_sub(1)) {
        let (name, phase_step) = phase_steps[(seed() + round) % phase_steps.len()];
        let earlier = PHASES.iter().take_while(|(it, _)| *it != name);
        worker.ok(&earlier.map(|(name, _)| phase(name)).collect::<Vec<_>>().join("\n"))?;
        // A flush by the later command could save what the earlier has not flushed, so they take turns at being last.
        let mut commands = [(JOIN.to_owned(), step), (phase(name), phase_step)];
        commands.rotate_left(round % 2);
        let frozen = commands.iter().map(|(command, step)| {
            freeze(&worker, command, *step)?.with_context(|| format!("`{command}` has no step {step}"))
        });
        let _frozen = frozen.collect::<Result<Vec<_>>>()?;
        worker.power_off().and_then(|()| worker.power_on())?;

        // Nothing may be there in part.
        worker.ok("shopt -s nullglob; silent find /etc/hostname /etc/kubernete[s] /var/lib/kad[m] /srv/maste[r] /usr/local/libexe[c] \
                   /etc/systemd/system /etc/{sysctl,modules-load}.d -type f -empty ! -name '.kadm-*'")?;
        timed("the second run", || worker.ok(JOIN))?;
        cp.ok(IS_READY)?;
        worker.ok("systemctl is-enabled kubelet kadm-agent; kadm status")?;
        worker.ok(&PHASES.map(|(name, _)| phase(name)).join("\n"))?;
        listings
            .push(worker.ok("cd /srv/master/etc/kubernetes; openssl verify -CAfile pki/ca.crt pki/apiserver.crt
                                 find -type f ! -name '.kadm-*' | sort; cat manifests/*")?);

        worker.ok("kadm reset --force; rm -r /srv/master; sync")?;
        same(&before, &kernel_traces(&worker)?)?;
        cp.ok("kubectl delete node w1; kubectl delete pods -A --field-selector spec.nodeName=w1 --force")?;
    }
    listings.iter().try_for_each(|listing| same(&listings[0], listing))
}

#[test]
#[ignore = "it boots a virtual machine; `cargo xtask sweep vm` runs it"]
fn firewalld_is_named_with_what_it_blocks_and_the_remedy_opens_that() -> Result<()> {
    let lab = lab!()?;
    let (cp, worker, join) = mixed(&lab)?;
    let nodes = [&cp, &worker];
    worker.ok(
        "systemctl start firewalld; firewall-cmd --permanent --add-service=kube-control-plane; firewall-cmd --reload",
    )?;
    let said = worker.ok("kadm init phase preflight --config cluster.yaml --ignore-preflight-errors all 2>&1")?;
    // That service opens the API's port and etcd's.
    ensure!(said.contains("firewalld is active, and its zone public blocks these TCP ports: 10250,"), "{said}");

    let said = worker.ok(&format!("{join} 2>&1"))?;
    let warning = said.lines().find(|line| line.contains("[Firewalld]")).with_context(|| said.clone())?;
    ensure!(warning.contains("ports: 10250,") && warning.contains("10.244.0.0/16"), "{warning}");
    let knock = "curl -sk --max-time 20 https://10.77.0.21:10250/";
    cp.ok(&format!("not {knock}"))?;
    worker.ok(warning.split('`').nth(1).context("the warning has no command")?)?;
    eventually("the kubelet's port", MINUTE, || cp.ok(knock))?;
    serve_from(&cp, &nodes)?;
    nodes.iter().try_for_each(|node| reaches(&cp, node, &nodes))?;
    worker.ok(&format!("kadm reset --force; {join} --dry-run --node-name other 2>&1 | not grep Firewalld")).map(drop)
}

#[test]
#[ignore = "it boots a virtual machine; `cargo xtask sweep vm` runs it"]
fn a_control_plane_needs_kvm() -> Result<()> {
    if !xtask::has_kvm() {
        println!("this machine has no KVM, so no control plane was run in a virtual machine");
        let refused = Command::new(env!("CARGO_BIN_EXE_xtask")).args(["lab", "up", "--vm"]).output()?;
        ensure!(!refused.status.success() && String::from_utf8(refused.stderr)?.contains("needs KVM"));
        return Ok(());
    }
    let lab = lab!()?;
    let (cp, worker) = (lab.add_machine("cp1", Machine::Virtual)?, lab.add_machine("w1", Machine::Virtual)?);
    let nodes = [&cp, &worker];
    worker.ok(join_line(&cp.ok(&format!("{} --config cluster.yaml", readme("kadm init")?))?)?)?;
    serve_from(&cp, &nodes)?;
    settled(&cp)?;
    cp.power_off().and_then(|()| cp.power_on())?;
    nodes.iter().try_for_each(|node| reaches(&cp, node, &nodes))
}
