//! `init` and `join`, from bare machines to a cluster that works.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::{Node, Version, eventually, lab};

use crate::{
    stock::{join_line, readme},
    support::*,
};

#[test]
fn init_and_join_give_a_self_hosted_cluster_that_lasts() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker, other] = lab.add_nodes(["cp1", "w1", "w2"])?;

    // With no file and no flag, everything is worked out. The lab lacks the default images, so this only plans.
    let untouched = fingerprint(&cp)?;
    let plan = cp.ok("kadm init --dry-run")?;
    let version = format!("kube-apiserver:v{}", lab.version());
    for expected in [
        "--advertise-address=10.77.0.11",
        &version,
        "containerd/containerd.sock",
        "cgroupDriver: cgroupfs",
        "would create DaemonSet kube-system/self-hosted-kube-apiserver",
    ] {
        ensure!(plan.contains(expected), "the plan lacks {expected}:\n{plan}");
    }
    assert_eq!(plan.matches("would create ClusterRole kadm:agent").count(), 1);
    ensure!(!plan.contains("PRIVATE KEY") && !plan.contains("key-data") && !plan.contains("token-secret"));
    same(&untouched, &fingerprint(&cp)?)?;

    let closing = cp.ok(&format!("{INIT} -v 2>progress"))?;
    // The phases run in their order, and nothing is started twice.
    let names = "sa.key scheduler.conf etcd.yaml kubelet.service coredns";
    let pattern = names.replace(' ', "|");
    let order =
        || cp.ok(&format!("grep -vE 'Role|Account|ConfigMap|enabled' progress | grep -oE '({pattern})$' | xargs"));
    assert_eq!(order()?, names);
    ensure!(closing.contains("export KUBECONFIG=") && closing.contains("pod network"), "{closing}");
    let join_command = closing.lines().last().unwrap_or_default();
    assert_eq!(cp.ok("ls -A /etc/kubernetes/manifests")?, "etcd.yaml");
    assert_eq!(cp.ok("kubectl get service kubernetes -o jsonpath='{..targetPort}'")?, "6443");
    let ready = "get ds,deploy -l tier=control-plane -o jsonpath='{.items[*].status.numberReady} {.items[*].status.readyReplicas}'";
    eventually("the workloads' status", MINUTE, || {
        ensure!(system(&cp, ready)? == "1 1 1");
        Ok(())
    })?;

    worker.ok(&format!("{join_command} --dry-run; test ! -e /etc/kubernetes/kubelet.conf"))?;
    worker.ok(join_command)?;
    cp.ok("kubectl get node w1")?;
    let invitation: Value = serde_json::from_str(&cp.ok("kadm token create -o json")?)?;
    other.prepare_for_kubeadm()?;
    other.ok(invitation["kubeadmCommand"].as_str().unwrap_or("false"))?;
    cp.ok("kubectl wait --for=condition=Ready --timeout=120s node cp1 w1 w2")?;
    service_is_reached_by_name(&cp)?;
    other.power_off()?;
    cp.ok("kubectl delete node w2")?;

    settled(&cp)?;
    let versions = "get cm,secret,role,rolebinding,clusterrolebinding,sa,svc -A -o custom-columns=:kind,:metadata.name,:metadata.resourceVersion";
    let state = || anyhow::Ok([fingerprint(&cp)?, fingerprint(&worker)?, system(&cp, versions)?].join("\n"));
    let before = state()?;
    for again in [INIT, "kadm init"] {
        let events = cp.ok(&format!("{again} -o json"))?;
        ensure!(!events.contains("\"changed\"") && events.contains(join_command), "{events}");
    }
    worker.ok(join_command)?;
    same(&before, &state()?)?;
    refuses(
        &cp,
        &format!("{INIT} --service-dns-domain other.local"),
        3,
        &["already works", "-      dnsDomain: cluster.local", "+      dnsDomain: other.local"],
    )?;
    refuses(&worker, &format!("{join_command} --node-name renamed"), 3, &["already works", "+name: renamed"])?;
    refuses(&cp, "flock /run/kadm/command.lock kadm init", 6, &["another kadm command"])?;

    let outage = cp.power_cycle()?;
    println!("after a power cut the API was back in {outage:.1?}");
    ensure!(outage <= Duration::from_secs(20), "the API took {outage:?}");
    schedules(&cp)?;

    cp.ok("mkdir -p /var/lib/kadm/{snapshots,standby/disk} /srv/disk; touch /var/lib/kadm/snapshots/a /srv/disk/b; mount --bind /srv/disk /var/lib/kadm/standby/disk")?;
    fails(&cp, "echo n | kadm reset", 3, &["nothing was changed"])?;
    for node in [&cp, &worker] {
        node.ok(
            "kadm reset --force; silent ctr -n k8s.io containers list -q; not pgrep '^(kube-|etcd$|kadm$|coredns$)'",
        )?;
    }
    let left = cp.ok("umount /var/lib/kadm/standby/disk; find /etc/kubernetes /var/lib/{kadm,kubelet,etcd} /srv/disk /etc/systemd/system -name '*kadm*' ! -type d -o -type f ! -path '/etc/systemd/*' | sort")?;
    assert_eq!(left, "/srv/disk/b\n/var/lib/kadm/snapshots/a");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: own}, spec: {containers: [{name: own, image: 'lab.test/busybox:1', command: [sleep, '1000']}]}}";
    cp.write("/etc/kubernetes/manifests/own.yaml", format!("---\n{pod}"))?;
    cp.ok(&format!("{STATIC_INIT} -v 2>progress"))?;
    assert_eq!(order()?, "sa.key scheduler.conf etcd.yaml kubelet.service coredns");
    join(&cp, &worker)?;
    schedules(&cp)
}

fn service_is_reached_by_name(cp: &Node) -> Result<()> {
    let pod = |name: &str, node: &str, script: &str| {
        let placement = format!(r#"{{"spec": {{"nodeName": "{node}", "terminationGracePeriodSeconds": 0}}}}"#);
        cp.ok(&format!(
            "kubectl run {name} --image=lab.test/busybox:1 --overrides='{placement}' --command -- sh -c '{script}'"
        ))
    };
    pod("server", "cp1", "echo hello from $HOSTNAME > /tmp/index.html; httpd -f -p 8080 -h /tmp")?;
    pod("client", "w1", "sleep 1000")?;
    cp.ok("kubectl expose pod server --port 80 --target-port 8080")?;
    let fetch = "kubectl exec client -- wget -q -T 3 -O - http://server.default.svc.cluster.local";
    assert_eq!(eventually("the Service", 2 * MINUTE, || cp.ok(fetch))?, "hello from server");
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn phases_run_one_at_a_time_give_the_same_cluster() -> Result<()> {
    let lab = lab!()?;
    let [whole, stepped] = lab.add_nodes(["cp1", "cp2"])?;
    // The version and the cgroup driver are left for kadm to find.
    let lines = lab
        .cluster_config()
        .lines()
        .filter(|line| !line.starts_with("kubernetesVersion") && !line.starts_with("cgroupDriver"))
        .collect::<Vec<_>>()
        .join("\n");
    let phases = "for phase in preflight certs kubeconfig manifests kubelet discovery addons selfhost; do kadm phase $phase --config /root/cluster.yaml; done";
    let build = |node: &Node, command: &str| {
        node.write("/root/cluster.yaml", &lines)?;
        node.ok(command)?;
        settled(node)?;
        let description = node.ok(
            "find /etc/kubernetes /var/lib/kadm -type f -printf '%p %m\\n' | sort
             cat /etc/kubernetes/manifests/* /var/lib/kubelet/{config.yaml,kubeadm-flags.env}
             kubectl get cm,role,rolebinding,clusterrole,clusterrolebinding,sa,svc,ds,deploy,node -A -o json | jq -S '.items[] |
               del(.metadata.uid, .metadata.resourceVersion, .metadata.creationTimestamp, .status) |
               if .metadata.name | test(\"cluster-info|root-ca|extension-apiserver\") then del(.data) else . end |
               if .metadata.labels[\"kadm/identity\"] then .data[] |= (fromjson | del(.nodeUid)) else . end'
             kubectl get secrets -A -o json | jq -c '.items[] | [.type, (.data | keys)]'",
        )?;
        anyhow::Ok(description.replace(&node.address().to_string(), "ADDRESS").replace(node.name(), "NAME"))
    };
    let (expected, found) = thread::scope(|scope| {
        let first = scope.spawn(|| build(&whole, INIT));
        let found = build(&stepped, phases);
        (first.join().expect("the thread does not panic"), found)
    });
    let (expected, found) = (expected?, found?);
    ensure!(expected.contains("self-hosted-kube-scheduler"));
    same(&expected, &found)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_readmes_commands_need_no_file_up_to_the_addons() -> Result<()> {
    // This release's own etcd is a 3.5, like the lab's.
    let lab = lab!(Version::V1_33)?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    [&cp, &worker].into_iter().try_for_each(Node::leave_pod_network_to_kadm)?;
    cp.ok("tag='ctr -n k8s.io images'; $tag tag $($tag ls -q | grep /etcd:) $(kadm config images list | grep /etcd:)")?;

    // With its defaults kube-proxy would resize a table that the whole machine shares.
    worker.ok(join_line(&cp.ok(&format!("{} --skip-phases addon", readme("kadm init")?))?)?)?;
    cp.ok("kubectl wait --for=condition=Ready --timeout=120s node/cp1 node/w1")?;
    settled(&cp)?;
    cp.ok(&format!("{}\n{}", readme("export")?, readme("kadm status")?))?;

    cp.ok("kubectl run far --image lab.test/busybox:1 -- httpd -f -p 8080")?;
    cp.ok("kubectl wait --for=condition=Ready --timeout=60s pod/far")?;
    assert_eq!(cp.ok("kubectl get pod far -o jsonpath={.spec.nodeName}")?, "w1");
    let address = cp.ok("kubectl get pod far -o jsonpath={.status.podIP}")?;
    prints(&cp, &format!("curl -s --max-time 2 -o /dev/null -w '%{{http_code}}' {address}:8080/none"), "404")
}
