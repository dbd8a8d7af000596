//! An `apply` that is killed halfway, or that meets another.

use anyhow::{Context, Result};
use xtask::{Child, Lab, Node, lab};

use crate::{support::*, sweep::freeze};

const APPLY: &str = "kadm apply --config cluster.yaml --yes";

fn with_kubelet(lab: &Lab, node: &Node, setting: &str) -> Result<()> {
    let config =
        lab.cluster_config().replace("kind: KubeletConfiguration", &format!("kind: KubeletConfiguration\n{setting}"));
    node.write("/root/cluster.yaml", config)
}

/// Stops `apply` where it stands after its first change.
fn begun(node: &Node) -> Result<Child> {
    freeze(node, APPLY, 1)?.context("apply has changed nothing")
}

fn killed(node: &Node) -> Result<()> {
    let running = begun(node)?;
    node.ok("kill -9 $(cat pid)")?;
    running.wait().map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_killed_apply_is_finished_or_taken_back_and_a_second_one_is_refused() -> Result<()> {
    let lab = lab!()?;
    let [first, second] = lab.add_nodes(["cp1", "cp2"])?;
    first.ok(STATIC_INIT)?;
    let (stored, pods) = (
        "kubectl -n kube-system get configmap kubelet-config kubeadm-config -o yaml",
        "kubectl get node cp1 -o jsonpath='{.status.capacity.pods}'",
    );

    with_kubelet(&lab, &first, "maxPods: 50")?;
    killed(&first)?;
    first.ok(&format!("grep 'maxPods: 50' /var/lib/kubelet/config.yaml; {APPLY}"))?;
    prints(&first, pods, "50")?;

    with_kubelet(&lab, &first, "maxPods: -1")?;
    killed(&first)?;
    fails(&first, APPLY, 4, &["the kubelet", "rolled back"])?;
    first.ok(&format!("{stored} >stored; grep 'maxPods: 50' stored /var/lib/kubelet/config.yaml; systemctl is-active kubelet; not grep 'maxPods: -1' stored"))?;

    configure(&lab, &first, "scheduler: {extraArgs: [{name: no-such-flag, value: x}]}")?;
    killed(&first)?;
    configure(&lab, &first, "")?;
    first.ok(&format!("grep no-such-flag /etc/kubernetes/manifests/kube-scheduler.yaml; {APPLY}; not grep -r no-such-flag /etc/kubernetes/manifests"))?;
    settled(&first)?;

    join_control_plane(&first, &[&second])?;
    configure(&lab, &first, "scheduler: {extraArgs: [{name: v, value: '1'}]}")?;
    configure(&lab, &second, "controllerManager: {extraArgs: [{name: v, value: '2'}]}")?;
    let running = begun(&first)?;
    fails(&second, APPLY, 6, &["cp1 is changing the cluster"])?;
    first.ok("kill -CONT $(cat pid)")?;
    running.succeed()?;
    first.ok(&format!(r#"{stored} >stored; grep 'value: "1"' stored; not grep 'value: "2"' stored"#)).map(drop)
}
