//! kadm against its last release and the real kubeadm. They take turns, each on fresh nodes, so that a machine that
//! drifts slows all.

use std::time::Duration;

use anyhow::Result;

use super::{
    Bench,
    figures::Times,
    stopwatch::{self, time},
    tool::Tool,
};
use crate::{
    Lab, Node, Version,
    lab::{config::PATH, side_by_side},
};

/// One measure's times for each tool.
#[derive(Default)]
struct Race([Times; 3]);

impl Race {
    fn add(&mut self, tool: Tool, time: Duration) {
        eprintln!("bench: {tool:?} took {time:.2?}");
        self.0[tool as usize].add(time);
    }

    /// No time may be over 1.1 of the last release's. The `aim` against kubeadm is only reported.
    fn judge(&self, bench: &mut Bench, measure: &str, aim: Option<f64>) {
        let [kubeadm, released, kadm] = &self.0;
        bench.scores.ratio(measure, kadm, ("0.2.0", released), 1.1);
        let aim = aim.map(|aim| format!("; the aim is {aim}")).unwrap_or_default();
        println!("{measure}: kubeadm {kubeadm}, ratio {:.2}{aim}", kadm.median() / kubeadm.median());
    }
}

fn take_turns(
    bench: &Bench,
    name: &str,
    version: Version,
    mut turn: impl FnMut(Tool, &Lab) -> Result<()>,
) -> Result<()> {
    for run in 1..=bench.runs {
        for tool in Tool::ALL {
            turn(tool, &bench.lab_for(tool, &format!("{name}-{tool:?}-{run}"), version)?)?;
        }
    }
    Ok(())
}

fn working_control_plane(tool: Tool, cp: &Node, flags: &str) -> Result<()> {
    tool.init(cp, flags)?;
    tool.settle(cp)
}

pub fn files(bench: &mut Bench) -> Result<()> {
    let (mut rsa, mut ecdsa) = (Race::default(), Race::default());
    take_turns(bench, "files", Version::default(), |tool, lab| {
        let cp = lab.add_node("cp1")?;
        let phases = "'certs all' 'kubeconfig all' 'etcd local' 'control-plane all'";
        let script = format!("for phase in {phases}; do {} init phase $phase --config {PATH}; done", tool.name());
        // The search for primes is luck, so this takes more runs.
        for _ in 0..3 {
            for (race, keys) in [(&mut rsa, "RSA-2048"), (&mut ecdsa, "ECDSA-P256")] {
                cp.write(PATH, format!("encryptionAlgorithm: {keys}\n{}", lab.cluster_config()))?;
                cp.ok("rm -rf /etc/kubernetes /var/lib/kadm")?;
                race.add(tool, time(|| cp.ok(&script).map(drop))?);
            }
        }
        Ok(())
    })?;
    rsa.judge(bench, "keys, kubeconfigs and manifests", Some(0.5));
    ecdsa.judge(bench, "the same with ECDSA keys", None);
    Ok(())
}

pub fn init(bench: &mut Bench) -> Result<()> {
    let (mut returned, mut served) = (Race::default(), Race::default());
    take_turns(bench, "init", Version::default(), |tool, lab| {
        let laps = tool.init(&lab.add_node("cp1")?, "")?;
        returned.add(tool, laps.returned);
        served.add(tool, laps.served);
        Ok(())
    })?;
    served.judge(bench, "init to a Service's answer", Some(0.55));
    returned.judge(bench, "init returns", None);
    Ok(())
}

pub fn cluster(bench: &mut Bench) -> Result<()> {
    let (mut again, mut join, mut power) = (Race::default(), Race::default(), Race::default());
    take_turns(bench, "cluster", Version::default(), |tool, lab| {
        let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
        tool.install(&[&worker])?;
        working_control_plane(tool, &cp, "")?;
        if tool != Tool::Kubeadm {
            again.add(tool, time(|| tool.run(&cp, &format!("kadm init --config {PATH}")))?);
        }
        let line = tool.invite_worker(&cp)?;
        join.add(tool, stopwatch::until_served(&worker, || tool.run(&worker, &line))?.served);
        cp.power_cycle().map(|outage| power.add(tool, outage))
    })?;
    bench.scores.ratio("init on a finished node", &again.0[2], ("0.2.0", &again.0[1]), 1.1);
    join.judge(bench, "join to Service routing on the worker", Some(0.8));
    power.judge(bench, "API back after a power cut", None);
    Ok(())
}

pub fn masters(bench: &mut Bench) -> Result<()> {
    let mut race = Race::default();
    take_turns(bench, "masters", Version::default(), |tool, lab| {
        let [first, second, third] = lab.add_nodes(["cp1", "cp2", "cp3"])?;
        tool.install(&[&second, &third])?;
        // kubeadm adds no control-plane node without this.
        first.write(PATH, format!("controlPlaneEndpoint: {}\n{}", first.address(), lab.cluster_config()))?;
        working_control_plane(tool, &first, "")?;
        let line = tool.invite_control_plane(&first)?;
        let join =
            |node: &Node| stopwatch::until_served_at(node, (node.address(), 6443).into(), || tool.run(node, &line));
        let laps = side_by_side(&[second, third], join)?;
        race.add(tool, laps.iter().map(|it| it.returned.max(it.served)).max().unwrap_or_default());
        Ok(())
    })?;
    race.judge(bench, "from one control-plane node to three", Some(1.0));
    Ok(())
}

pub fn upgrade(bench: &mut Bench) -> Result<()> {
    let mut race = Race::default();
    take_turns(bench, "upgrade", Version::V1_33, |tool, lab| {
        let cp = lab.add_node("cp1")?;
        working_control_plane(tool, &cp, "")?;
        // Both tools' manuals have the new kubelet installed afterwards.
        cp.ok("cp -P /usr/bin/kubelet .")?;
        cp.load_release(Version::V1_34)?;
        // On a cordoned node kubeadm leaves out its test Job, which the lab's pause image would hold up for 15 s.
        cp.ok("mv kubelet /usr/bin/; kubectl cordon cp1")?;
        let command = format!("{} upgrade apply v{} --yes", tool.name(), Version::V1_34);
        time(|| tool.run(&cp, &command)).map(|took| race.add(tool, took))
    })?;
    race.judge(bench, "upgrade of one control-plane node", Some(0.2));
    Ok(())
}
