//! What could leave a lone API server or a worker down, or unchangeable, until a person steps in.

use anyhow::{Context, Result, ensure};
use xtask::{Node, eventually, lab};

use crate::support::*;

fn reboots(master: &Node) -> Result<()> {
    master.power_cycle()?;
    schedules(master)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_debug_container_and_a_huge_request_do_not_keep_a_standby_from_starting() -> Result<()> {
    let lab = lab!()?;
    let master = lab.add_node("cp1")?;
    master.ok(INIT)?;
    let pod = system(&master, "get pod -l k8s-app=self-hosted-kube-apiserver -o name")?;
    system(&master, &format!("debug {pod} --profile general --image lab.test/busybox:1 -- sleep 999"))?;
    master.ok("sleep 5; systemctl restart kadm-agent; sleep 5")?;
    settled(&master)?;
    reboots(&master).context("after `kubectl debug`")?;
    handed_back(&master)?;

    let most = master.ok("awk '/MemTotal/ {print int($2 * 0.6) \"Ki\"}' /proc/meminfo")?;
    system(&master, &format!("set resources {API_SERVER} --requests memory={most}"))?;
    rolled_out(&master, API_SERVER)?;
    settled(&master)?;
    system(&master, &format!("rollout restart {API_SERVER}"))?;
    served_by(&master, ["standby", "primary", "primary"])?;
    rolled_out(&master, API_SERVER).and_then(|()| handed_back(&master))
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_spec_that_takes_no_rollout_is_not_kept_and_older_ones_are_fallen_back_on() -> Result<()> {
    let lab = lab!()?;
    let master = lab.add_node("cp1")?;
    master.ok(INIT)?;
    settled(&master)?;
    add_flag(&master, API_SERVER, "--runtime-config=apps/v1=false")?;
    eventually("the verdict", 2 * MINUTE, || master.ok("{ kadm status || true; } | grep 'does not serve apps/v1'"))?;
    master.ok("not grep apps/v1=false /var/lib/kadm/known-good/*")?;
    eventually("the rollback", 2 * MINUTE, || system(&master, &format!("rollout undo {API_SERVER}")))?;
    rolled_out(&master, API_SERVER)?;
    settled(&master)?;

    // The newest spec stops working, as when its image is gone.
    add_flag(&master, API_SERVER, "--v=1")?;
    rolled_out(&master, API_SERVER)?;
    settled(&master)?;
    master.ok(
        "systemctl stop kadm-agent; sed -i s/--v=1/--no-such-flag/ /var/lib/kadm/known-good/kube-apiserver*.json",
    )?;
    reboots(&master).context("with a newest spec that fails")?;
    handed_back(&master)?;

    master.ok("sed 's/--allow-privileged=true/--v=2/' /var/lib/kadm/parked/kube-apiserver.yaml >repaired.yaml
        systemctl stop kadm-agent; cp repaired.yaml /etc/kubernetes/manifests/kube-apiserver.yaml
        kadm recover; cmp repaired.yaml /etc/kubernetes/manifests/kube-apiserver.yaml")?;
    schedules(&master)
}

/// Everything under `/var/lib/kadm` that is read again later. The parked manifests are only the last resort of
/// `recover`.
const STORED: &str =
    "find /var/lib/kadm/ /var/lib/kadm/bin/ ! -type d ! -name bin ! -path '*/standby/*' ! -path '*/parked/*' | sort";

/// Damages each file in turn, in both ways, and waits for the agent to repair it.
fn each_file_is_mended(node: &Node) -> Result<()> {
    let files = node.ok(STORED)?;
    println!("{}: {}", node.name(), files.replace('\n', " "));
    for file in files.lines() {
        // A kubeconfig gets a new key, and a history starts again from the newest spec.
        let is_whole = match file.rsplit('/').next().unwrap_or_default() {
            "agent.conf" => format!("kubectl --kubeconfig {file} get nodes"),
            name if name.contains("history") => format!("jq -e .specs[0].pod {file}"),
            _ => format!("cmp whole {file}"),
        };
        node.ok(&format!("cp -L {file} whole"))?;
        for damage in [format!("printf '{{\"form' >{file}.cut; mv {file}.cut {file}"), format!("rm {file}")] {
            node.ok(&damage)?;
            eventually(&format!("the repair of `{damage}`"), MINUTE / 3, || node.ok(&is_whole))?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn no_stored_file_is_the_only_copy_and_a_stranded_worker_takes_a_fresh_join_string() -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    master.ok(INIT)?;
    join(&master, &worker)?;
    settled(&master)?;
    each_file_is_mended(&master).and_then(|()| each_file_is_mended(&worker))?;

    // No agent runs to see this.
    let damage = "systemctl stop kadm-agent; cd /var/lib/kadm; truncate -s 9 node.json masters.json; head -c 999 bin/kadm >cut; mv cut bin/kadm";
    master.ok(&format!("{damage}; rm known-good/kube-apiserver.json agent.conf"))?;
    worker.ok(damage)?;
    worker.power_off().and_then(|()| worker.power_on())?;
    reboots(&master)?;
    eventually("the worker", MINUTE, || worker.ok("kadm status"))?;

    let line = master.ok("kadm token create --print-join-command")?;
    let expire = "cd /var/lib/kubelet/pki; openssl req -new -key kubelet-client-current.pem -subj /O=system:nodes/CN=system:node:w1";
    master.write("/root/request", worker.ok(expire)?)?;
    let expired = master.ok(
        "faketime -f -3d openssl x509 -req -in request -days 1 -CA /etc/kubernetes/pki/ca.crt -CAkey /etc/kubernetes/pki/ca.key",
    )?;
    worker.write("/root/expired", expired + "\n")?;
    for strand in [
        "sed -i s/10.77.0.11/10.77.0.13/ /var/lib/kadm/masters*.json",
        "pem=/var/lib/kubelet/pki/kubelet-client-current.pem; openssl pkey -in $pem >>expired; cp expired $pem",
    ] {
        worker.ok(&format!("systemctl stop kadm-agent kubelet; {strand}; systemctl start kadm-agent kubelet"))?;
        ensure!(worker.sh("kadm status")?.status.code() == Some(7), "`{strand}` did no harm");
        worker.ok(&line)?;
        eventually("the worker", MINUTE, || worker.ok("kadm status"))?;
    }
    Ok(())
}
