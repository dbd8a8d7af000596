//! Three self-hosted control-plane nodes and no load balancer.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{Counter, Node, eventually, lab};

use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(5);
const ON_DISK: &str = "jq -r '.masters | join(\" \")' /var/lib/kadm/masters.json";
const FOR_JOINERS: &str = "kubectl -n kube-system get secret clusterinfo -o json | jq -r '.data[\"endpoint-list.json\"] | @base64d | fromjson | map(.[8:]) | join(\" \")'";
const READY_REPLICAS: &str = "kubectl -n kube-system get ds,deploy -l tier=control-plane -o json | jq -r '.items[].status | \"\\(.numberReady // .readyReplicas)/\\(.desiredNumberScheduled // .replicas)\"' | xargs";

fn addresses(members: &[&Node]) -> String {
    members.iter().map(|cp| format!("{}:6443", cp.address())).collect::<Vec<_>>().join(" ")
}

/// Checks that the cluster consists of exactly these control-plane nodes, in etcd, the workloads and every list.
pub fn consists_of(members: &[&Node], worker: &Node) -> Result<()> {
    let (first, count) = (members[0], members.len());
    prints(first, READY_REPLICAS, &vec![format!("{count}/{count}"); 3].join(" "))?;
    prints(first, FOR_JOINERS, &addresses(members))?;
    prints(worker, ON_DISK, &addresses(members))?;
    let etcd = &status(first)?["etcd"];
    let names: Vec<_> = members.iter().map(|cp| cp.name()).collect();
    ensure!(names.iter().any(|name| etcd["leader"] == *name), "{etcd}");
    ensure!(etcd["members"] == json!(names) && etcd["toleratedFailures"] == (count - 1) / 2, "{etcd}");
    Ok(())
}

/// The addresses to which the worker's agent has connections.
fn upstreams(worker: &Node) -> Result<String> {
    worker.ok(
        "ss -Htnp state established '( dport = 6443 and dst 10.77.0.0/24 )' | grep kadm | awk '{print $4}' | sort -u",
    )
}

fn renews_its_lease(cp: &Node, worker: &Node) -> Result<()> {
    let renewed =
        || cp.ok(&format!("kubectl -n kube-node-lease get lease {} -o jsonpath={{.spec.renewTime}}", worker.name()));
    let before = eventually("the lease", MINUTE, renewed)?;
    eventually("the kubelet to renew its lease", MINUTE, || {
        ensure!(renewed()? != before);
        Ok(())
    })
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn one_control_plane_node_grows_to_three_and_the_first_is_lost_and_replaced() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, cp3, w1, w2] = lab.add_nodes(["cp1", "cp2", "cp3", "w1", "w2"])?;
    cp1.ok(INIT)?;
    join(&cp1, &w1)?;
    let counter = Counter::start_with(&w1, &cp1, PROXY, TIMEOUT)?;
    counted("two joins at once", counter, TIMEOUT, || timed("the joins", || join_control_plane(&cp1, &[&cp2, &cp3])))?;
    consists_of(&[&cp1, &cp2, &cp3], &w1)?;
    let invitation = cp2.ok("kadm token create --print-join-command")?;
    refuses(&cp2, "kadm init", 3, &["has joined"])?;
    fails(&cp2, "kadm node remove cp1 </dev/null", 3, &["give --yes"])?;

    assert_eq!(upstreams(&w1)?, addresses(&[&cp1]));
    cp1.power_off()?;
    timed("leaving the dead control-plane node", || {
        eventually("the proxy to drop it", Duration::from_secs(10), || {
            ensure!(!upstreams(&w1)?.contains(&addresses(&[&cp1])));
            Ok(())
        })
    })?;
    renews_its_lease(&cp2, &w1)?;
    w1.power_off().and_then(|()| w1.power_on())?;
    w2.ok(&invitation)?;
    renews_its_lease(&cp2, &w1)?;
    cp2.ok("kubectl cordon cp1; kubectl wait --for=condition=Ready=Unknown node/cp1 --timeout=90s")?;
    schedules(&cp2)?;
    for node in [&w1, &w2] {
        eventually("kube-proxy's rules", MINUTE, || node.ok("curl -sfk --max-time 2 https://10.96.0.1/readyz"))?;
    }
    assert_eq!(cp2.ok("kubectl get events --field-selector reason=NodeNotReady,involvedObject.name=w1 -o name")?, "");
    prints(&cp2, FOR_JOINERS, &addresses(&[&cp2, &cp3]))?;
    cp2.ok("kubectl -n kube-public get configmap cluster-info -o yaml | grep 'server: .*10.77.0.1[23]'")?;
    let etcd = &status(&cp2)?["etcd"];
    ensure!(etcd["unhealthy"] == json!(["cp1"]) && etcd["toleratedFailures"] == 0, "{etcd}");
    fails(&cp3, "kadm reset --force", 5, &["cp1", "break etcd's quorum", "--break-quorum"])?;

    fails(&cp3, "kadm reset phase cleanup-node", 5, &["break etcd's quorum"])?;
    let cp1 = lab.replace(cp1)?;
    refuses(&cp1, &cp2.ok(INVITE_CONTROL_PLANE)?, 3, &["still has a member, cp1", "kadm node remove cp1"])?;
    cp2.ok("kadm node remove cp1 --dry-run; kubectl get node cp1; kadm node remove cp1")?;
    consists_of(&[&cp2, &cp3], &w1)?;
    timed("the replacement's join", || join_control_plane(&cp3, &[&cp1]))?;
    consists_of(&[&cp1, &cp2, &cp3], &w1)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn three_control_plane_nodes_outlast_rollouts_a_partition_and_a_blackout() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, cp3, w1] = lab.add_nodes(["cp1", "cp2", "cp3", "w1"])?;
    let members = [&cp1, &cp2, &cp3];
    cp1.ok(INIT)?;
    join(&cp1, &w1)?;
    join_control_plane(&cp1, &[&cp2, &cp3])?;
    members.iter().try_for_each(|cp| settled(cp))?;
    let count = || Counter::start_with(&w1, &cp1, PROXY, TIMEOUT);

    counted("a rollout", count()?, TIMEOUT, || {
        add_flag(&cp1, API_SERVER, "--profiling=false")?;
        rolled_out(&cp1, API_SERVER)?;
        members.iter().try_for_each(|cp| handed_back(cp))
    })?;
    counted("a broken rollout", count()?, TIMEOUT, || {
        WORKLOADS.iter().try_for_each(|workload| add_flag(&cp1, workload, "--no-such-flag"))?;
        prints(&cp1, READY_REPLICAS, "2/3 2/3 2/3")?;
        sleep(Duration::from_secs(20));
        assert_eq!(cp1.ok(READY_REPLICAS)?, "2/3 2/3 2/3");
        system(&cp1, &format!("rollout undo {}", WORKLOADS.join(" ")))?;
        prints(&cp1, READY_REPLICAS, "3/3 3/3 3/3")?;
        members.iter().try_for_each(|cp| handed_back(cp))
    })?;

    // The worker's own control-plane node is cut off while it takes writes. Requests to it fail, but none that was
    // answered is lost.
    let used = upstreams(&w1)?;
    let cut = members.into_iter().find(|cp| used.contains(&addresses(&[cp]))).unwrap_or(&cp1);
    let rest: Vec<_> = members.into_iter().filter(|cp| cp.name() != cut.name()).collect();
    let counter = Counter::start_with(&w1, rest[0], cut.address(), TIMEOUT)?;
    sleep(Duration::from_secs(2));
    cut.partition()?;
    renews_its_lease(rest[0], &w1)?;
    sleep(Duration::from_secs(15));
    cut.heal()?;
    handed_back(cut)?;
    let report = counter.finish()?;
    println!("a partition:\n{report}");
    ensure!(report.failed > 0 && report.acknowledged_writes > 0 && report.lost_writes == 0, "{report}");

    // A server that hangs still answers TCP, so only the proxy's own check can move the kubelet.
    let used = upstreams(&w1)?;
    let hung = members.into_iter().find(|cp| used.contains(&addresses(&[cp]))).unwrap_or(&cp1);
    let server = hung.ok("pgrep -x kube-apiserver")?;
    hung.ok(&format!("kill -STOP {server}"))?;
    let ask = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout=2s get node w1";
    timed("leaving a hung control-plane node", || {
        eventually("another control-plane node", Duration::from_secs(10), || w1.ok(ask))
    })?;
    hung.ok(&format!("kill -CONT {server}"))?;
    w1.ok("systemctl restart kadm-agent")?;
    renews_its_lease(&cp1, &w1)?;
    assert_eq!(cp1.ok("kubectl get events --field-selector reason=NodeNotReady,involvedObject.name=w1 -o name")?, "");

    let all = [&cp1, &cp2, &cp3, &w1];
    all.iter().try_for_each(|node| node.power_off())?;
    timed("the API after a blackout", || {
        all.iter().try_for_each(|node| node.power_on())?;
        eventually("the API", 2 * MINUTE, || w1.ok(ask))
    })?;
    members.iter().try_for_each(|cp| handed_back(cp))?;
    schedules(&cp1)?;
    consists_of(&members, &w1)?;

    cp1.ok("kadm reset --force")?;
    consists_of(&[&cp2, &cp3], &w1)?;
    cp3.power_off()?;
    fails(&cp2, "kadm reset --force", 5, &["cp3", "--break-quorum"])?;
    cp2.ok("kadm reset --force --break-quorum; test ! -e /var/lib/etcd/member").map(drop)
}
