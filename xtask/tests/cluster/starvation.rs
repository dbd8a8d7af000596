//! A control-plane node with a fraction of a core.

use anyhow::{Result, ensure};
use xtask::{Node, eventually, lab};

use crate::support::*;

/// Thousandths of a core: about the least that kubeadm survives. `KADM_LAB_MILLICORES` sets another share.
const SHARE: u32 = 200;

/// Builds a cluster on a starved node, and gives the most API servers that ran there at once.
fn starved(node: &Node, command: &str) -> Result<u32> {
    let share = std::env::var("KADM_LAB_MILLICORES").map_or(Ok(SHARE), |text| text.parse())?;
    node.limit_cpu(Some(share))?;
    let count = node.spawn("for _ in $(seq 1800); do pgrep -cx kube-apiserver >>counts || true; sleep 1; if [ -e done ]; then break; fi; done")?;
    let built = timed(&format!("`{command}` on {share} millicores"), || node.spawn(command)?.wait_for(20 * MINUTE))?;
    ensure!(built.status.success(), "{built}");
    timed("a minute's service", || {
        node.ok("for _ in $(seq 12); do kubectl get --raw /readyz; sleep 5; done; touch done")
    })?;
    count.succeed()?;
    eventually("a new pod", 5 * MINUTE, || schedules(node))?;
    Ok(node.ok("sort -n counts | tail -n 1")?.parse()?)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn kubeadm_survives_it() -> Result<()> {
    let lab = lab!()?;
    let cp = lab.add_node("cp1")?;
    cp.prepare_for_kubeadm()?;
    starved(&cp, "kubeadm init --config cluster.yaml --ignore-preflight-errors all").map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn static_pods_get_no_second_api_server() -> Result<()> {
    let lab = lab!()?;
    let servers = starved(&lab.add_node("cp1")?, STATIC_INIT)?;
    ensure!(servers == 1, "{servers} API servers ran at once");
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_pivot_ends() -> Result<()> {
    let lab = lab!()?;
    let cp = lab.add_node("cp1")?;
    starved(&cp, INIT)?;
    handed_back(&cp)
}
