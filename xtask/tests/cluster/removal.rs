//! Nodes that are taken out: alive, by their own reset, and while they are off.

use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::{doctor, support::*};

const WEB: &str = "kubectl create deployment web --image lab.test/busybox:1 --dry-run=client -o json -- sleep 1000 |
    jq '.spec.template.spec.terminationGracePeriodSeconds = 1' | kubectl create -f -
    kubectl rollout status deployment/web --timeout=90s";
const PLACES: &str = "kubectl get pods -l app=web --field-selector status.phase=Running -o jsonpath={..nodeName}";
const BUDGETS: &str = "kubectl -n kube-system get pdb -o jsonpath={.items[*].metadata.name}";
const IS_RESET: &str = "test ! -e /var/lib/kadm/node.json; not pgrep -x 'kubelet|kadm|etcd'";

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_worker_is_drained_and_reset_or_says_that_it_has_gone() -> Result<()> {
    let lab = lab!()?;
    let [cp, w1, w2] = lab.add_nodes(["cp1", "w1", "w2"])?;
    cp.ok(STATIC_INIT)?;
    assert_eq!(cp.ok(BUDGETS)?, "");
    join(&cp, &w1)?;
    prints(&cp, BUDGETS, "kadm-coredns")?;
    system(&cp, "create pdb own --selector k8s-app=kube-dns --min-available 1")?;
    prints(&cp, BUDGETS, "own")?;
    system(&cp, "delete pdb own")?;
    prints(&cp, BUDGETS, "kadm-coredns")?;
    cp.ok(WEB)?;
    join(&cp, &w2)?;

    cp.ok("kubectl annotate node w1 'kadm/reset=2999-01-01T00:00:00Z AAAA'")?;
    eventually("the refusal", MINUTE, || w1.ok("journalctl -u kadm-agent | grep 'no CA of this cluster has signed'"))?;
    // A kubelet that is between two starts is alive.
    prints(&cp, "kubectl get node w1 -o jsonpath='{.status.conditions[?(@.type==\"Ready\")].status}'", "True")?;
    w1.ok("systemctl kill --signal=KILL kubelet")?;
    refuses(&cp, "kadm node remove w1 </dev/null", 3, &["give --yes"])?;
    refuses(&cp, "kadm node remove cp1 --yes", 3, &["cp1 is this machine"])?;
    w1.ok("systemctl stop kadm-agent; iptables -I INPUT -p tcp --dport 10250 -j DROP")?;
    let said = cp.sh("kadm node remove w1 --yes")?.stderr;
    ensure!(said.contains("the agent of w1") && cp.ok(PLACES)? == "w1", "{said}");
    w1.ok("systemctl start kadm-agent; iptables -D INPUT 1")?;
    cp.ok("kadm node remove w1 --dry-run; kubectl create pdb web --selector app=web --min-available 1; sleep 2")?;
    fails(&cp, "kadm node remove w1 --yes --drain-timeout 5s", 4, &["PodDisruptionBudget default/web"])?;
    assert_eq!([cp.ok(PLACES)?, cp.ok("kubectl get node w1 -o jsonpath={.spec.unschedulable}")?], ["w1", ""]);
    cp.ok("kubectl delete pdb web")?;
    timed("a living worker's removal", || cp.ok("kadm node remove w1 --yes; not kubectl get node w1"))?;
    eventually("the reset", MINUTE, || w1.ok(IS_RESET))?;
    prints(&cp, PLACES, "w2")?;
    doctor::finds_nothing(&cp)?;

    join(&cp, &w1)?;
    let said = w2.ok("kadm reset --force")?;
    ensure!(said.contains("is marked as gone") && said.contains("kadm node remove w2"), "{said}");
    timed("the pod's move", || prints(&cp, PLACES, "w1"))?;
    cp.ok(doctor::names(&cp, "node w2 is not Ready, since it was reset")?["command"].as_str().unwrap_or("false"))?;

    cp.ok(&recipe("Patch and reboot a machine")?.lines().next().unwrap_or("false").replace("NAME", "w1"))?;
    w1.power_off().and_then(|()| w1.power_on())?;
    w1.ok("kadm status --wait")?;
    cp.ok("kubectl uncordon w1; kadm node remove w1 --yes")?;
    prints(&cp, BUDGETS, "")
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_control_plane_node_is_removed_alive_or_learns_of_it_later() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, cp3, worker] = lab.add_nodes(["cp1", "cp2", "cp3", "w1"])?;
    cp1.ok(INIT)?;
    join(&cp1, &worker)?;
    join_control_plane(&cp1, &[&cp2, &cp3])?;
    cp1.ok("kadm status --wait")?;
    waited_out("a living control-plane node's removal", &cp1, &worker, || {
        cp1.ok("kadm node remove cp3 --yes").map(drop)
    })?;
    eventually("the reset", MINUTE, || cp3.ok(IS_RESET))?;
    cp1.ok("kadm status --wait | grep 'Two members need each other'")?;
    doctor::finds_nothing(&cp1)?;

    cp1.ok("iptables -I INPUT -s 10.77.0.13 -p tcp --dport 2380 -j DROP")?;
    cp2.ok("iptables -I INPUT -s 10.77.0.13 -p tcp --dport 2380 -j DROP")?;
    let (line, start) = (cp1.ok(INVITE_CONTROL_PLANE)?, Instant::now());
    let joining = cp3.spawn(&line)?;
    eventually("the cause", 2 * MINUTE, || {
        ensure!(joining.stderr().contains("a firewall keeps this node from TCP port 2380"), "{}", joining.stderr());
        Ok(())
    })?;
    println!("{:.1?}: {}", start.elapsed(), joining.stderr());
    ensure!(!joining.stderr().contains("extraArgs"));
    [&cp1, &cp2]
        .iter()
        .try_for_each(|it| it.ok("iptables -D INPUT -s 10.77.0.13 -p tcp --dport 2380 -j DROP").map(drop))?;
    joining.wait()?;
    cp3.ok(&format!("{line}; kadm status --wait"))?;
    cp3.power_off()?;
    doctor::names(&cp1, "does not answer: it is off")?;
    cp1.ok("kadm node remove cp3")?;
    cp3.power_on()?;
    // rancher/rke2#1874
    let finding = eventually("the cause", MINUTE, || doctor::names(&cp3, "was removed from its cluster"))?;
    let report = status(&cp3)?;
    ensure!(!report.to_string().contains("the primary was killed"), "{report}");
    cp3.ok(finding["command"].as_str().unwrap_or("false"))?;
    cp3.ok(IS_RESET).map(drop)
}
