//! After each disaster the cluster schedules a new Deployment with no one's help.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

const KILL_AGENT: &str = "kill -9 $(systemctl show --value -p MainPID kadm-agent)";

#[test]
fn the_cluster_comes_back_from_crashes_and_power_cuts() -> Result<()> {
    let lab = lab!()?;
    let master = lab.add_node("cp1")?;
    master.ok(INIT)?;
    let survives = |name: &str, disaster: &dyn Fn() -> Result<()>| {
        disaster().and_then(|()| schedules(&master)).with_context(|| name.to_owned())
    };
    let power_cut = |when: &str| {
        let outage = master.power_cycle()?;
        println!("after a power cut {when} the API was back in {outage:.1?}");
        {
            ensure!(outage <= Duration::from_secs(20), "the API took {outage:?}");
            Ok(())
        }
    };

    survives("kill -9 of the agent", &|| master.ok(KILL_AGENT).map(drop))?;
    survives("kill -9 of the API server", &|| master.ok("pkill -9 -x kube-apiserver").map(drop))?;
    handed_back(&master)?;

    survives("a power cut in the middle of a rollout", &|| {
        system(&master, &format!("rollout restart {}", WORKLOADS.join(" ")))?;
        eventually("the failover proxy to open", MINUTE, || {
            ensure!(status(&master)?["components"][0]["serving"] == "standby");
            Ok(())
        })?;
        power_cut("in a rollout")
    })?;
    WORKLOADS.iter().try_for_each(|workload| rolled_out(&master, workload))?;
    handed_back(&master)?;

    WORKLOADS.iter().try_for_each(|workload| add_flag(&master, workload, "--no-such-flag"))?;
    eventually("the broken pods", 2 * MINUTE, || {
        ensure!(status(&master)?["components"].to_string().matches("unknown flag").count() == 3);
        Ok(())
    })?;
    survives("kill -9 of the agent with the failover proxy open", &|| master.ok(KILL_AGENT).map(drop))?;
    survives("kill -9 of the standby with the failover proxy open", &|| {
        master.ok("pkill -9 -f '^kube-apiserver .*secure-port=6444'").map(drop)
    })?;
    master.ok("echo damaged > /var/lib/kadm/node.json")?;
    survives("a power cut while the workloads are broken", &|| power_cut("with broken workloads"))?;
    WORKLOADS.iter().try_for_each(|workload| system(&master, &format!("rollout undo {workload}")).map(drop))?;
    handed_back(&master)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_standby_stands_in_for_a_server_that_hangs() -> Result<()> {
    let lab = lab!()?;
    let master = lab.add_node("cp1")?;
    master.ok(INIT)?;
    handed_back(&master)?;
    // The API still calls this pod Running, and so does the runtime.
    master.ok("pgrep -x kube-apiserver > hung; kill -STOP $(cat hung)")?;
    eventually("the standby", 2 * MINUTE, || master.ok("{ kadm status || true; } | grep '^kube-apiserver *standby'"))?;
    master.ok("kubectl get node cp1; kill -9 $(cat hung)")?;
    schedules(&master)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_cluster_comes_back_from_what_kubectl_can_do_to_it() -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    master.ok(INIT)?;
    join(&master, &worker)?;

    // This server is ready, but through it the kubelet would never hear of the undo.
    let modes = r#"[{"op": "replace", "path": "/spec/template/spec/containers/0/command/3", "value": "--authorization-mode=RBAC"}]"#;
    ensure!(
        system(&master, &format!("get {API_SERVER} -o jsonpath='{{.spec.template.spec.containers[0].command[3]}}'"))?
            .contains("Node,RBAC")
    );
    system(&master, &format!("patch {API_SERVER} --type=json -p '{modes}'"))?;
    eventually("the lockout to be seen", 2 * MINUTE, || {
        master.ok("{ kadm status || true; } | grep 'standby .*locks the kubelet out'")
    })?;
    system(&master, &format!("rollout undo {API_SERVER}"))?;
    handed_back(&master)?;

    system(&master, &format!("scale --replicas=0 {CONTROLLER_MANAGER} {SCHEDULER}"))?;
    system(&master, "wait --for=delete pod -l 'component in (kube-controller-manager,kube-scheduler)' --timeout=90s")?;
    schedules(&master).context("scaled to zero")?;

    system(&master, &format!("delete {}", WORKLOADS.join(" ")))?;
    eventually("the primary to go", 2 * MINUTE, || {
        ensure!(system(&master, "get pod -l component=kube-apiserver -o name")?.is_empty());
        Ok(())
    })?;
    let report = served_by(&master, ["standby"; 3])?;
    ensure!(
        report["problems"][0].as_str().is_some_and(|problem| problem.contains("`kadm phase selfhost` puts it back")),
        "{report}"
    );
    schedules(&master).context("all three deleted")?;
    master.ok("kadm phase selfhost")?;
    handed_back(&master)?;

    master.ok("kubectl drain cp1 --ignore-daemonsets --timeout=120s")?;
    schedules(&master).context("drained")?;
    handed_back(&master)?;

    master.ok("kubectl delete node cp1")?;
    // The pods of a deleted Node are collected about a minute later, and that is the real test.
    eventually("the pods to be collected", 3 * MINUTE, || {
        ensure!(system(&master, "get pod -l component=kube-apiserver -o name")?.is_empty());
        Ok(())
    })?;
    served_by(&master, ["standby"; 3])?;
    schedules(&master).context("the Node deleted")?;
    master.ok("kadm init")?;
    handed_back(&master)?;
    assert_eq!(master.ok("kubectl get node cp1 -o jsonpath='{.spec.taints[?(@.key==\"node-role.kubernetes.io/control-plane\")].effect}'")?, "NoSchedule");
    Ok(())
}

#[test]
fn a_standby_that_the_kubelet_has_missed_is_shown_to_it_again() -> Result<()> {
    let lab = lab!()?;
    let master = lab.add_node("cp1")?;
    master.ok(&format!("sed -i 's/^cgroupDriver.*/&\\nfileCheckFrequency: 1h/' cluster.yaml; {INIT}"))?;
    let schedulers = "pgrep -cx kube-scheduler || true";
    system(&master, "scale deployment/self-hosted-kube-scheduler --replicas 0")?;
    let manifest = eventually("the standby", MINUTE, || master.ok("ls /etc/kubernetes/manifests/standby*scheduler*"))?;
    master.ok(&format!("systemctl stop kadm-agent; mv {manifest} saved"))?;
    prints(&master, schedulers, "0")?;

    // The kubelet's watch does not see what is written through a link in another folder.
    master.ok(&format!(
        "touch unseen; ln unseen {manifest}; sleep 2; sed '/incarnation/s/: .*/: missed/' saved >unseen; sleep 3"
    ))?;
    assert_eq!(master.ok(schedulers)?, "0");
    master.ok("systemctl start kadm-agent")?;
    prints(&master, schedulers, "1")?;
    master.ok(&format!("grep ': missed' {manifest}")).map(drop)
}
