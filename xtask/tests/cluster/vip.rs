//! The virtual IP: its election, its handover, and its refusals.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use xtask::{Counter, Node, eventually, lab};

use crate::support::*;

const VIP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 100);
const V4: &str = "10.77.0.100";
const V6: &str = "[fd77::100]";
const TIMEOUT: Duration = Duration::from_secs(5);

fn holds(node: &Node, vip: &str) -> Result<bool> {
    Ok(node.is_on() && node.ok("ip -br address")?.contains(&format!(" {}/", vip.trim_matches(['[', ']']))))
}

/// Waits until exactly one of them holds it.
fn holder<'a>(nodes: &[&'a Node], vip: &str) -> Result<&'a Node> {
    eventually("one holder", MINUTE / 3, || {
        let holders = Vec::from_iter(nodes.iter().filter(|it| holds(it, vip).unwrap_or(false)));
        ensure!(holders.len() == 1, "{} hold it", holders.len());
        Ok(*holders[0])
    })
}

fn others<'a>(nodes: &[&'a Node], one: &Node) -> Vec<&'a Node> {
    nodes.iter().copied().filter(|it| it.name() != one.name()).collect()
}

fn ask(vip: &str) -> String {
    format!("curl -sf -m 1 -o /dev/null --cacert /etc/kubernetes/pki/ca.crt https://{vip}:6443/version")
}

/// Asks ten times a second while `event` happens, and checks the longest time without an answer.
fn answers_again(name: &str, client: &Node, vip: &str, event: impl FnOnce() -> Result<()>) -> Result<()> {
    let probe = client.spawn(&format!(
        "for _ in $(seq 70); do {{ if {}; then date +%s.%N; fi; }} & sleep 0.1; done; wait; date +%s.%N",
        ask(vip)
    ))?;
    eventually("the first answers", MINUTE, || probe.stdout().lines().nth(4).map(drop).context("there is none"))?;
    event()?;
    let times = String::from_utf8(probe.succeed()?)?.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let gap = times.windows(2).map(|it| it[1] - it[0]).fold(0.0, f64::max);
    println!("{name}: no answer for {gap:.2} s");
    ensure!(gap <= 2.0, "{name}: no answer for {gap:.2} s");
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn one_of_three_holds_it_through_stops_cuts_and_partitions() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, cp3, worker] = lab.add_nodes(["cp1", "cp2", "cp3", "w1"])?;
    let all = [&cp1, &cp2, &cp3];
    for (vip, words) in [
        ("10.77.0.21", "is taken"),
        ("10.78.0.1", "none of this machine's networks"),
        ("10.77.0.11", "own address"),
        ("10.77.0.100/24", "one free address"),
    ] {
        refuses(&cp1, &format!("{INIT} --vip {vip}"), 3, &[words])?;
    }
    cp1.ok(&format!("{INIT} --vip {VIP}"))?;
    join(&cp1, &worker)?;
    join_control_plane(&cp1, &[&cp2, &cp3])?;
    all.into_iter().try_for_each(settled)?;
    assert_eq!(holder(&all, V4)?.name(), "cp1");
    cp1.ok(&format!("kadm kubeconfig user --client-name me | grep https://{VIP}:6443; kadm apply --config cluster.yaml | grep Nothing"))?;

    let counter = |cp| Counter::start_with(&worker, cp, VIP, TIMEOUT);
    // kubectl keeps one connection for all its requests, and repeats no write.
    worker.write("/root/admin.conf", cp1.read("/etc/kubernetes/admin.conf")?)?;
    let writer = worker.spawn(&format!(
        r#"timeout 40 kubectl --kubeconfig admin.conf --server https://{VIP}:6443 proxy >/dev/null & sleep 2
        while ((SECONDS < 35)); do
          curl -s -m 8 -o /dev/null -w '%{{http_code}}\n' --json '{{"metadata": {{"generateName": "kept-"}}}}' 127.0.0.1:8001/api/v1/namespaces/default/configmaps; sleep 0.1
        done | sort | uniq -c; kill $!"#
    ))?;
    counted("three planned stops of the holder's agent", counter(&cp1)?, TIMEOUT, || {
        for _ in 0..3 {
            let old = holder(&all, V4)?;
            old.ok("systemctl restart kadm-agent; sleep 4")?;
            ensure!(holder(&all, V4)?.name() != old.name());
        }
        Ok(())
    })?;
    let answers = String::from_utf8(writer.succeed()?)?;
    println!("writes over a kept connection: {answers}");
    ensure!(answers.lines().count() == 1 && answers.trim().ends_with(" 201"), "{answers}");
    let old = holder(&all, V4)?;
    counted("a restart of the holder's API server", counter(&cp1)?, TIMEOUT, || {
        old.ok("kadm certs renew apiserver").map(drop)
    })?;
    ensure!(holder(&all, V4)?.name() == old.name() && metric(old, "kadm_vip_held")? == 1);
    answers_again("the holder's agent is killed", &worker, V4, || {
        old.ok("systemctl kill -s KILL kadm-agent").map(drop)
    })?;
    all.into_iter().try_for_each(settled)?;

    // The larger side keeps it, whoever was cut off.
    let old = holder(&all, V4)?;
    answers_again("the holder is cut off", &worker, V4, || old.partition())?;
    let new = holder(&others(&all, old), V4)?;
    ensure!(holds(old, V4)?);
    answers_again("it returns", &worker, V4, || old.heal())?;
    assert_eq!(holder(&all, V4)?.name(), new.name());
    all.into_iter().try_for_each(is_well)?;
    answers_again("another is cut off", &worker, V4, || old.partition())?;
    ensure!(holds(old, V4)?);
    answers_again("that returns", &worker, V4, || old.heal())?;
    assert_eq!(holder(&all, V4)?.name(), new.name());
    all.into_iter().try_for_each(is_well)?;

    // Heartbeats are blocked, so only the wire can settle who stays.
    let block = "nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }; add rule inet test in tcp dport 9897 drop'";
    all.iter().try_for_each(|it| it.ok(block).map(drop))?;
    complains(old, "TCP port 9897 is blocked")?;
    answers_again("one is cut off without heartbeats", &worker, V4, || old.partition())?;
    ensure!(holds(old, V4)?);
    old.heal()?;
    holder(&all, V4)?;
    all.iter().try_for_each(|it| it.ok("nft delete table inet test").map(drop))?;
    all.into_iter().try_for_each(is_well)?;
    let new = holder(&all, V4)?;

    answers_again("the holder loses power", &worker, V4, || new.power_off())?;
    let third = holder(&all, V4)?;
    // A certificate from the cluster's CA is not enough to be heard in its place.
    let beat = format!(r#"{{"vip": "{VIP}", "node": "{}", "state": "holding", "fewestHeard": 9}}"#, new.address());
    worker.ok(&format!(
        "ip address add {address}/24 dev eth0; ip neigh flush all; busybox ping -c1 -W1 -I {address} {} || true
        for _ in $(seq 60); do echo '{beat}'; sleep 0.1; done | timeout 6 openssl s_server -accept 9897 -cert /var/lib/kubelet/pki/kubelet-server-current.pem >said 2>&1 || true
        ip address del {address}/24 dev eth0; grep -i 'bad certificate' said",
        third.address(),
        address = new.address()
    ))?;
    assert_eq!(holder(&all, V4)?.name(), third.name());
    new.power_on()?;
    all.into_iter().try_for_each(settled)?;
    assert_eq!(holder(&all, V4)?.name(), third.name());

    for node in [&cp1, &cp2, &cp3, &worker] {
        node.ok(&format!("ip address add fd77::{}/64 dev eth0 nodad", node.address().octets()[3]))?;
    }
    refuses(&cp1, "kadm apply --yes --vip fd77::21", 3, &["is taken"])?;
    cp1.ok("kadm apply --yes --vip fd77::100")?;
    all.into_iter().try_for_each(settled)?;
    ensure!(all.iter().all(|it| holds(it, V4).is_ok_and(|it| !it)));
    let old = holder(&all, V6)?;
    answers_again("IPv6: the holder is cut off", &worker, V6, || old.partition())?;
    let new = holder(&others(&all, old), V6)?;
    answers_again("IPv6: it returns", &worker, V6, || old.heal())?;
    assert_eq!(holder(&all, V6)?.name(), new.name());
    all.into_iter().try_for_each(is_well)?;

    // The holder needs no API server of its own, and the election none at all.
    let stop = "kadm agent pause; systemctl stop kubelet; pkill -9 -x 'kube-apiserver|etcd'";
    new.ok(stop)?;
    worker.ok(&format!("sleep 2; {}", ask(V6)))?;
    assert_eq!(holder(&all, V6)?.name(), new.name());
    others(&all, new).iter().try_for_each(|it| it.ok(stop).map(drop))?;
    new.power_off()?;
    holder(&all, V6).map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn it_serves_as_the_endpoint_and_outlasts_its_holders_reset() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, worker] = lab.add_nodes(["cp1", "cp2", "w1"])?;
    cp1.ok(&format!("{STATIC_INIT} --vip {VIP} --control-plane-endpoint {VIP}"))?;
    join(&cp1, &worker)?;
    let counter = || Counter::start_with(&worker, &cp1, VIP, TIMEOUT);
    counted("a lone holder's agent restarts", counter()?, TIMEOUT, || {
        cp1.ok("systemctl restart kadm-agent; sleep 6").map(drop)
    })?;
    join_control_plane(&cp1, &[&cp2])?;
    [&cp1, &cp2].into_iter().try_for_each(settled)?;
    refuses(&cp1, "kadm apply --yes --vip none", 3, &["leads to the virtual IP"])?;
    counted("the holder is reset", Counter::start_with(&worker, &cp2, VIP, TIMEOUT)?, TIMEOUT, || {
        cp1.ok("kadm reset --force").map(drop)
    })?;
    assert_eq!(holder(&[&cp1, &cp2], V4)?.name(), "cp2");

    cp2.ok("kadm apply --yes --control-plane-endpoint 10.77.0.12; kadm apply --yes --vip none")?;
    prints(&cp2, &format!("ip -br address | grep -c {VIP} || true"), "0")?;
    [&cp2, &worker].into_iter().try_for_each(is_well)?;
    schedules(&cp2)
}
