//! A control-plane node's address changes, and its cluster's endpoint.

use anyhow::{Result, ensure};
use xtask::{Counter, Node, eventually, lab};

use crate::support::*;

fn manual(heading: &str, address: &str) -> Result<String> {
    Ok(block(include_str!("../../../docs/addresses.md"), heading)?.replace("10.0.0.51", address))
}

fn add_address(node: &Node, address: &str) -> Result<String> {
    node.ok(&format!("echo 1 >/proc/sys/net/ipv4/conf/eth0/promote_secondaries; ip address add {address}/24 dev eth0"))
}

fn drop_first_address(node: &Node) -> Result<String> {
    node.ok(&format!("ip address del {}/24 dev eth0", node.address()))
}

/// Checks that etcd, the Service, the Node and the list of control-plane nodes all have the one and not the other.
fn is_known_at(cp: &Node, new: &str, old: &str) -> Result<()> {
    let lists = [
        format!("{ETCDCTL} member list | cut -d, -f4"),
        format!("{ETCDCTL} member list | cut -d, -f5"),
        "kubectl get endpointslices -o jsonpath={..addresses}".into(),
        "kubectl get nodes -o jsonpath={..addresses}".into(),
        "kubectl -n kube-system get configmap kadm-masters -o jsonpath={.data}".into(),
    ];
    lists.iter().try_for_each(|list| {
        eventually(list, MINUTE, || {
            let found = cp.ok(list)?;
            ensure!(found.contains(new) && !found.contains(old), "{found}");
            Ok(())
        })
    })?;
    // That takes the kubelet's certificate for its new address.
    eventually("a log", MINUTE, || cp.ok(&format!("kubectl -n kube-system logs --tail=1 etcd-{}", cp.name())))?;
    settled(cp)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_lone_node_moves_boots_elsewhere_and_gets_an_endpoint() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker, stranger] = lab.add_nodes(["cp1", "w1", "w2"])?;
    cp.ok(INIT)?;
    join(&cp, &worker)?;
    settled(&cp)?;
    let apply = manual("Move a control-plane node", "10.77.0.51")?;
    refuses(&cp, &apply, 3, &["10.77.0.51 is not one of this machine's addresses"])?;
    add_address(&cp, "10.77.0.51")?;
    cp.ok("sed 's/^  local:/&\\n    extraArgs: [{name: no-such-flag, value: x}]/' cluster.yaml >bad.yaml")?;
    let said = cp.sh(&format!("{} --config bad.yaml", apply.trim()))?.stderr;
    ensure!(said.contains("no-such-flag") && said.contains("the change was rolled back"), "{said}");
    is_known_at(&cp, "10.77.0.11", "10.77.0.51")?;
    cp.ok("not grep 10.77.0.51 /etc/kubernetes/*.conf /etc/kubernetes/manifests/*")?;
    waited_out("a lone node moves", &cp, &worker, || cp.ok(&apply).map(|it| println!("{it}")))?;
    drop_first_address(&cp)?;
    is_known_at(&cp, "10.77.0.51", "10.77.0.11")?;
    is_well(&worker)?;
    schedules(&cp)?;
    assert_eq!(cp.ok("kadm apply --config cluster.yaml")?, "Nothing differs.");

    // It boots with the lab's address, which is not the node's any more.
    timed("a boot with another address", || cp.power_cycle())?;
    complains(&worker, "kadm repoint")?;
    refuses(&worker, "kadm repoint 10.77.0.22", 5, &["does not lead to this cluster's API"])?;
    refuses(&worker, "kadm repoint 10.77.0.11:10250", 5, &["is not this cluster's"])?;
    worker.ok(&manual("Repoint a worker", "10.77.0.11")?)?;
    is_known_at(&cp, "10.77.0.11", "10.77.0.51")?;
    is_well(&worker)?;

    refuses(&cp, "kadm apply --yes --control-plane-endpoint 10.77.0.22", 5, &["does not lead to this cluster's API"])?;
    for node in [&cp, &worker, &stranger] {
        node.ok("echo 10.77.0.11 api.example >>/etc/hosts")?;
    }
    unnoticed("a first endpoint", &cp, &worker, || {
        cp.ok(&manual("Change the endpoint", "")?).map(|it| println!("{it}"))
    })?;
    worker.ok("grep https://api.example:6443 /etc/kubernetes/kubelet.conf; ss -ltn | not grep 127.0.64.43")?;
    join(&cp, &stranger)?;
    stranger.ok("grep https://api.example:6443 /etc/kubernetes/kubelet.conf")?;
    stranger.power_off()?;
    cp.ok("kadm node remove w2")?;
    unnoticed("another endpoint", &cp, &worker, || {
        cp.ok("kadm apply --yes --control-plane-endpoint 10.77.0.11").map(drop)
    })?;
    worker.ok("grep https://10.77.0.11:6443 /etc/kubernetes/kubelet.conf; curl -f --cacert /etc/kubernetes/pki/ca.crt https://api.example:6443/version")?;

    // A lease ends, and the endpoint that was that address comes along.
    add_address(&cp, "10.77.0.52")?;
    refuses(
        &cp,
        "kadm apply --yes --apiserver-advertise-address 10.77.0.52",
        3,
        &["the address that this node is to leave"],
    )?;
    drop_first_address(&cp)?;
    eventually("the move", 2 * MINUTE, || {
        cp.ok("sleep 1; grep 10.77.0.52 /var/lib/kadm/node.json; not ls /var/lib/kadm/former-addresses")
    })?;
    worker.ok("kadm repoint 10.77.0.52")?;
    is_known_at(&cp, "10.77.0.52", "10.77.0.11")?;
    cp.ok("kubectl get configmaps -A -o yaml | not grep 10.77.0.11")?;
    eventually("the Service", MINUTE, || worker.ok("curl -fk -m 2 https://10.96.0.1/version"))?;
    schedules(&cp)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn one_of_three_moves_with_both_addresses_and_one_after_losing_its_own() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, cp3, worker] = lab.add_nodes(["cp1", "cp2", "cp3", "w1"])?;
    cp1.ok(STATIC_INIT)?;
    join(&cp1, &worker)?;
    join_control_plane(&cp1, &[&cp2, &cp3])?;
    [&cp1, &cp2, &cp3].into_iter().try_for_each(settled)?;
    add_address(&cp2, "10.77.0.52")?;
    let counter = Counter::start_with(&worker, &cp1, cp2.address(), MINUTE / 2)?;
    counted("one of three moves", counter, MINUTE / 2, || {
        cp2.ok(&manual("Move a control-plane node", "10.77.0.52")?).map(drop)
    })?;
    drop_first_address(&cp2)?;
    is_known_at(&cp2, "10.77.0.52", "10.77.0.12")?;

    add_address(&cp3, "10.77.0.53")?;
    drop_first_address(&cp3)?;
    complains(&cp3, "has lost the node's address 10.77.0.13")?;
    cp3.ok("kadm apply --apiserver-advertise-address 10.77.0.53 --dry-run 2>&1 | grep etcd.yaml
            not grep -r 10.77.0.53 /etc/kubernetes /var/lib/kadm/node.json")?;
    // A try that is killed leaves nothing of its address behind.
    add_address(&cp3, "10.77.0.63")?;
    cp3.ok("for _ in $(seq 5); do
          KADM_FREEZE_AFTER=6 timeout -s KILL 10 kadm apply --yes --apiserver-advertise-address 10.77.0.63 || true
          if grep -rl 10.77.0.63 /etc/kubernetes; then break; fi
        done
        grep -rl 10.77.0.63 /etc/kubernetes; ip address del 10.77.0.63/24 dev eth0")?;
    timed("a move after the address has gone", || cp3.ok(&manual("Move a control-plane node", "10.77.0.53")?))?;
    is_known_at(&cp3, "10.77.0.53", "10.77.0.13")?;
    cp3.ok("not grep -r 10.77.0.63 /etc/kubernetes /var/lib/kadm/known-good")?;
    is_well(&worker)?;

    // The two that have moved are a quorum, and the worker knows them.
    cp1.power_off()?;
    schedules(&cp2)?;
    eventually("the worker's proxy", MINUTE, || worker.ok(&format!("curl -fk -m 2 https://{PROXY}:6443/readyz")))
        .map(drop)
}
