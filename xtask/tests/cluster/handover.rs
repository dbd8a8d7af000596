//! Changes to the only control-plane node's control plane, under the request counter.

use anyhow::{Result, ensure};
use xtask::{Lab, Node, eventually, lab};

use crate::support::*;

#[test]
fn the_pivot_a_rollout_a_bad_flag_and_the_rollback_lose_no_request() -> Result<()> {
    let lab = lab!()?;
    let cluster = Cluster::pivoted(&lab)?;
    cluster.restart(API_SERVER)?;
    cluster.break_with_a_flag()?;
    cluster.replace_the_agent()?;
    cluster.go_back()?;
    cluster.is_left_clean()
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn no_change_to_the_control_plane_loses_a_request() -> Result<()> {
    let lab = lab!()?;
    let cluster = Cluster::pivoted(&lab)?;
    let cp = &cluster.cp;
    WORKLOADS.iter().try_for_each(|workload| cluster.restart(workload))?;

    // From here on all three change at once, which is the harder case: each needs the others to be replaced.
    cluster.counted("a changed flag", || {
        on_each(|workload, _| add_flag(cp, workload, "--profiling=false"))?;
        cluster.finish()
    })?;
    cluster.counted("a changed image", || {
        on_each(|workload, name| {
            let old = format!("registry.k8s.io/{name}:v{}", lab.version());
            cp.ok(&format!("ctr -n k8s.io images tag {old} lab.test/{name}:2"))?;
            system(cp, &format!("set image {workload} {name}=lab.test/{name}:2")).map(drop)
        })?;
        cluster.finish()
    })?;
    settled(cp)?;
    let proven = cluster.known_good()?;
    assert_eq!((proven.matches("--profiling=false").count(), proven.matches("lab.test/kube-").count()), (3, 3));

    cluster.break_with_a_flag()?;
    cluster.break_and_undo("a missing image", ["127.0.0.1:5000/none:1"; 3], |workload, name| {
        system(cp, &format!("set image {workload} {name}=127.0.0.1:5000/none:1")).map(drop)
    })?;
    let reasons = ["the primary is not ready", "never takes the lead", "the primary is not ready"];
    cluster.break_and_undo("a server that never gets ready", reasons, |workload, _| {
        let nowhere = if workload == API_SERVER { "--etcd-servers-overrides=/namespaces#" } else { "--master=" };
        add_flag(cp, workload, &format!("{nowhere}https://127.0.0.1:1"))
    })?;

    cluster.replace_the_agent()?;
    cluster.go_back()?;
    assert_eq!(cp.ok("grep -l -e --profiling=false /etc/kubernetes/manifests/* | wc -l")?, "3");
    cluster.counted("an edit of the static manifest", || {
        cp.ok("cd /etc/kubernetes; sed s/profiling=false/profiling=true/ manifests/kube-apiserver.yaml > new
                   mv new manifests/kube-apiserver.yaml")?;
        eventually("the new server", 2 * MINUTE, || cp.ok("pgrep -f '^kube-apiserver .*profiling=true'"))?;
        handed_back(cp)
    })?;
    cluster.is_left_clean()
}

/// Calls `change` with each workload and the name of its container.
fn on_each(change: impl Fn(&str, &str) -> Result<()>) -> Result<()> {
    WORKLOADS
        .iter()
        .try_for_each(|workload| change(workload, workload.rsplit_once("self-hosted-").unwrap_or_default().1))
}

struct Cluster {
    cp: Node,
    worker: Node,
}

impl Cluster {
    fn pivoted(lab: &Lab) -> Result<Self> {
        let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
        cp.ok(STATIC_INIT)?;
        join(&cp, &worker)?;
        let cluster = Self { cp, worker };
        cluster.run_counted("the pivot", "kadm phase selfhost")?;
        assert_eq!(cluster.cp.ok("ls -A /etc/kubernetes/manifests")?, "etcd.yaml");
        Ok(cluster)
    }

    fn counted(&self, name: &str, event: impl FnOnce() -> Result<()>) -> Result<()> {
        unnoticed(name, &self.cp, &self.worker, event)
    }

    fn run_counted(&self, name: &str, script: &str) -> Result<()> {
        self.counted(name, || self.cp.ok(script).and_then(|_| handed_back(&self.cp)))
    }

    fn finish(&self) -> Result<()> {
        on_each(|workload, _| rolled_out(&self.cp, workload))?;
        handed_back(&self.cp)
    }

    fn known_good(&self) -> Result<String> {
        self.cp.ok("cat /var/lib/kadm/known-good/kube-*[^y].json")
    }

    fn restart(&self, workload: &str) -> Result<()> {
        self.counted(&format!("rollout restart of {workload}"), || {
            system(&self.cp, &format!("rollout restart {workload}"))?;
            self.finish()
        })
    }

    fn break_with_a_flag(&self) -> Result<()> {
        let reasons = ["unknown flag: --no-such-flag"; 3];
        self.break_and_undo("a bad flag", reasons, |workload, _| add_flag(&self.cp, workload, "--no-such-flag"))
    }

    fn break_and_undo(
        &self,
        name: &str,
        reasons: [&str; 3],
        breakage: impl Fn(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let cp = &self.cp;
        settled(cp)?;
        let proven = self.known_good()?;
        self.counted(&format!("{name}, then rollout undo"), || {
            on_each(breakage)?;
            eventually("kadm status to say why the standbys serve", 2 * MINUTE, || {
                let report = status(cp)?;
                let explained = |(index, reason): (usize, &&str)| {
                    let component = &report["components"][index];
                    let said = component["reason"].as_str().unwrap_or_default();
                    component["serving"] == "standby" && said.contains(reason) && !said.contains("stopping")
                };
                ensure!(reasons.iter().enumerate().all(explained), "{report}");
                Ok(())
            })?;
            schedules(cp)?;
            assert_eq!(self.known_good()?, proven, "a broken spec became the known-good one");
            on_each(|workload, _| system(cp, &format!("rollout undo {workload}")).map(drop))?;
            self.finish()
        })
    }

    fn replace_the_agent(&self) -> Result<()> {
        self.run_counted(
            "a restart and a replacement of the agent",
            "systemctl restart kadm-agent; old=$(systemctl show -p MainPID kadm-agent)
             mkdir /root/new; cp $(which kadm) /root/new/; echo >> /root/new/kadm; /root/new/kadm phase selfhost
             cmp /root/new/kadm /var/lib/kadm/bin/kadm; test $old != $(systemctl show -p MainPID kadm-agent); sleep 2",
        )
    }

    fn go_back(&self) -> Result<()> {
        self.run_counted("the rollback", "kadm phase selfhost --undo")?;
        assert_eq!(self.cp.ok("ls -A /etc/kubernetes/manifests")?, STATIC_MANIFESTS);
        assert_eq!(system(&self.cp, "get ds,deploy -l tier=control-plane -o name")?, "");
        Ok(())
    }

    fn is_left_clean(&self) -> Result<()> {
        eventually("the agent's slice to go", MINUTE, || {
            self.cp.ok("test $(kubectl get endpointslices -o name | wc -l) = 1")
        })?;
        schedules(&self.cp)
    }
}
