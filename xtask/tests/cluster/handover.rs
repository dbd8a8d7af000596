//! Changes to the only master's control plane, under the request counter.

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

#[test]
fn no_change_to_the_control_plane_loses_a_request() -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    master.ok(STATIC_INIT)?;
    join(&master, &worker)?;
    let counted = |name: &str, event: &dyn Fn() -> Result<()>| unnoticed(name, &master, &worker, event);
    let on_each = |change: &dyn Fn(&str, &str) -> Result<()>| {
        WORKLOADS
            .iter()
            .try_for_each(|workload| change(workload, workload.rsplit_once("self-hosted-").unwrap_or_default().1))
    };
    let finish = || {
        on_each(&|workload, _| rolled_out(&master, workload))?;
        handed_back(&master)
    };

    counted("the pivot", &|| master.ok("kadm phase selfhost").and_then(|_| handed_back(&master)))?;
    assert_eq!(master.ok("ls -A /etc/kubernetes/manifests")?, "etcd.yaml");

    for workload in WORKLOADS {
        counted(&format!("rollout restart of {workload}"), &|| {
            system(&master, &format!("rollout restart {workload}"))?;
            finish()
        })?;
    }
    // From here on all three change at once, which is the harder case: each needs the others to be replaced.
    counted("a changed flag", &|| {
        on_each(&|workload, _| add_flag(&master, workload, "--profiling=false")).and_then(|()| finish())
    })?;
    counted("a changed image", &|| {
        on_each(&|workload, name| {
            master
                .ok(&format!("ctr -n k8s.io images tag registry.k8s.io/{name}:v{} lab.test/{name}:2", lab.version()))?;
            system(&master, &format!("set image {workload} {name}=lab.test/{name}:2")).map(drop)
        })?;
        finish()
    })?;
    settled(&master)?;
    let known_good = || master.ok("cat /var/lib/kadm/known-good/*");
    let proven = known_good()?;
    assert_eq!((proven.matches("--profiling=false").count(), proven.matches("lab.test/kube-").count()), (3, 3));

    type Breakage<'a> = &'a dyn Fn(&str, &str) -> Result<()>;
    let breakages: [(&str, Breakage, [&str; 3]); 3] = [
        (
            "a bad flag",
            &|workload, _| add_flag(&master, workload, "--no-such-flag"),
            ["unknown flag: --no-such-flag"; 3],
        ),
        (
            "a missing image",
            &|workload, name| system(&master, &format!("set image {workload} {name}=127.0.0.1:5000/none:1")).map(drop),
            ["127.0.0.1:5000/none:1"; 3],
        ),
        (
            "a server that never gets ready",
            &|workload, _| {
                add_flag(
                    &master,
                    workload,
                    if workload == API_SERVER {
                        "--etcd-servers-overrides=/namespaces#https://127.0.0.1:1"
                    } else {
                        "--master=https://127.0.0.1:1"
                    },
                )
            },
            ["the primary", "never takes the lead", "the primary is not ready"],
        ),
    ];
    for (name, breakage, reasons) in breakages {
        counted(&format!("{name}, then rollout undo"), &|| {
            on_each(breakage)?;
            eventually("kadm status to say why the standbys serve", 2 * MINUTE, || {
                let report = status(&master)?;
                let explained = |(index, reason): (usize, &&str)| {
                    let component = &report["components"][index];
                    component["serving"] == "standby"
                        && component["reason"]
                            .as_str()
                            .is_some_and(|said| said.contains(reason) && !said.contains("stopping"))
                };
                Ok(ensure!(reasons.iter().enumerate().all(explained), "{report}"))
            })?;
            schedules(&master)?;
            assert_eq!(known_good()?, proven, "a broken spec became the known-good one");
            on_each(&|workload, _| system(&master, &format!("rollout undo {workload}")).map(drop))?;
            finish()
        })?;
    }

    counted("a restart and a replacement of the agent", &|| {
        master.ok("systemctl restart kadm-agent; old=$(systemctl show -p MainPID kadm-agent)
                   mkdir /root/new; cp $(which kadm) /root/new/; echo >> /root/new/kadm; /root/new/kadm phase selfhost
                   cmp /root/new/kadm /var/lib/kadm/bin/kadm; test $old != $(systemctl show -p MainPID kadm-agent); sleep 2")
            .and_then(|_| handed_back(&master))
    })?;

    counted("the way back", &|| master.ok("kadm phase selfhost --undo").and_then(|_| handed_back(&master)))?;
    assert_eq!(master.ok("ls -A /etc/kubernetes/manifests")?, STATIC_MANIFESTS);
    assert_eq!(master.ok("grep -l -e --profiling=false /etc/kubernetes/manifests/* | wc -l")?, "3");
    assert_eq!(system(&master, "get ds,deploy -l tier=control-plane -o name")?, "");

    counted("an edit of the static manifest", &|| {
        master.ok("cd /etc/kubernetes; sed s/profiling=false/profiling=true/ manifests/kube-apiserver.yaml > new; mv new manifests/kube-apiserver.yaml")?;
        eventually("the new server", 2 * MINUTE, || master.ok("pgrep -f '^kube-apiserver .*profiling=true'"))?;
        handed_back(&master)
    })?;
    eventually("the agent's slice to go", MINUTE, || {
        Ok(ensure!(master.ok("kubectl get endpointslices -o name")?.lines().count() == 1))
    })?;
    schedules(&master)
}
