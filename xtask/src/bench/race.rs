//! kadm against the real kubeadm. They take turns, each on fresh nodes, so that a machine that drifts slows both.

use std::time::Duration;

use anyhow::Result;

use super::{
    Bench,
    figures::Times,
    floor,
    stopwatch::{self, time},
    tool::Tool,
};
use crate::{
    Lab, Node, Version,
    lab::{config::PATH, side_by_side},
};

/// The ways to make a first master: a name for the logs, the tool and its flags.
const WAYS: [(&str, Tool, &str); 3] =
    [("kubeadm", Tool::Kubeadm, ""), ("static", Tool::Kadm, "--no-self-host"), ("hosted", Tool::Kadm, "")];
const KADMS_WAYS: [(usize, &str); 2] = [(1, "static"), (2, "self-hosted")];

/// One measure's times for each tool.
#[derive(Default)]
struct Race {
    kubeadm: Times,
    kadm: Times,
}

impl Race {
    fn add(&mut self, tool: Tool, time: Duration) {
        eprintln!("bench: {} took {time:.2?}", tool.name());
        match tool {
            Tool::Kubeadm => self.kubeadm.add(time),
            Tool::Kadm => self.kadm.add(time),
        }
    }

    fn judge(&self, bench: &mut Bench, measure: &str, limit: f64) {
        bench.scores.ratio(measure, &self.kadm, ("kubeadm", &self.kubeadm), limit);
    }
}

/// For a figure that has no target, and explains one that has.
fn show(measure: &str, kadm: &Times, kubeadm: &Times) {
    println!("{measure}: kadm {kadm}, kubeadm {kubeadm}, ratio {:.2}", kadm.median() / kubeadm.median());
}

fn take_turns(
    bench: &Bench,
    name: &str,
    version: Version,
    mut turn: impl FnMut(Tool, &Lab) -> Result<()>,
) -> Result<()> {
    for run in 1..=bench.runs {
        for tool in Tool::BOTH {
            turn(tool, &bench.lab(&format!("{name}-{}-{run}", tool.name()), version)?)?;
        }
    }
    Ok(())
}

fn working_master(tool: Tool, master: &Node, flags: &str) -> Result<()> {
    tool.init(master, flags)?;
    tool.settle(master)
}

pub fn files(bench: &mut Bench) -> Result<()> {
    let (mut rsa, mut ecdsa) = (Race::default(), Race::default());
    take_turns(bench, "files", Version::default(), |tool, lab| {
        let master = lab.add_node("cp1")?;
        let phases = "'certs all' 'kubeconfig all' 'etcd local' 'control-plane all'";
        let script = format!("for phase in {phases}; do {} init phase $phase --config {PATH}; done", tool.name());
        // The search for primes is luck, so this takes more runs.
        for _ in 0..3 {
            for (race, keys) in [(&mut rsa, "RSA-2048"), (&mut ecdsa, "ECDSA-P256")] {
                master.write(PATH, format!("encryptionAlgorithm: {keys}\n{}", lab.cluster_config()))?;
                master.ok("rm -rf /etc/kubernetes /var/lib/kadm")?;
                race.add(tool, time(|| master.ok(&script).map(drop))?);
            }
        }
        Ok(())
    })?;
    rsa.judge(bench, "keys, kubeconfigs and manifests", 0.3);
    show("the same with ECDSA keys", &ecdsa.kadm, &ecdsa.kubeadm);
    Ok(())
}

pub fn init(bench: &mut Bench) -> Result<()> {
    let (mut returned, mut served, mut floor) = (<[Times; 3]>::default(), <[Times; 3]>::default(), Times::default());
    for run in 1..=bench.runs {
        let lab = |name: &str| bench.lab(&format!("init-{name}-{run}"), Version::default());
        for (index, (name, tool, flags)) in WAYS.into_iter().enumerate() {
            let laps = tool.init(&lab(name)?.add_node("cp1")?, flags)?;
            eprintln!("bench: {name} returned after {:.2?}, and served after {:.2?}", laps.returned, laps.served);
            returned[index].add(laps.returned);
            served[index].add(laps.served);
        }
        let took = floor::measure(&lab("floor")?.add_node("cp1")?)?;
        eprintln!("bench: the floor served after {took:.2?}");
        floor.add(took);
    }
    for (index, name) in KADMS_WAYS {
        let measure = format!("init to a Service request, {name}");
        bench.scores.ratio(&measure, &served[index], ("kubeadm", &served[0]), 0.55);
        bench.scores.ratio(&measure, &served[index], ("the floor", &floor), 1.1);
    }
    bench.scores.ratio("init --no-self-host returns", &returned[1], ("kubeadm", &returned[0]), 0.8);
    bench.scores.ratio("init returns, pivot complete", &returned[2], ("kubeadm's Service request", &served[0]), 1.2);
    Ok(())
}

pub fn cluster(bench: &mut Bench) -> Result<()> {
    let (mut again, mut join, mut power) = (Times::default(), Race::default(), Race::default());
    take_turns(bench, "cluster", Version::default(), |tool, lab| {
        let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
        tool.install(&[&worker])?;
        working_master(tool, &master, "")?;
        if tool == Tool::Kadm {
            again.add(time(|| tool.run(&master, &format!("kadm init --config {PATH}")))?);
        }
        let line = tool.invite_worker(&master)?;
        join.add(tool, stopwatch::until_served(&worker, || tool.run(&worker, &line))?.served);
        master.power_cycle().map(|outage| power.add(tool, outage))
    })?;
    bench.scores.judge("init on a finished node", &again.to_string(), again.median(), 1.0);
    join.judge(bench, "join to Service routing on the worker", 0.9);
    power.judge(bench, "API back after a power cut", 1.5);
    Ok(())
}

pub fn masters(bench: &mut Bench) -> Result<()> {
    let (mut done, mut serving) = (<[Times; 3]>::default(), <[Times; 3]>::default());
    for run in 1..=bench.runs {
        for (index, (name, tool, flags)) in WAYS.into_iter().enumerate() {
            let lab = bench.lab(&format!("masters-{name}-{run}"), Version::default())?;
            let [first, second, third] = lab.add_nodes(["cp1", "cp2", "cp3"])?;
            tool.install(&[&second, &third])?;
            // kubeadm adds no master without this.
            first.write(PATH, format!("controlPlaneEndpoint: {}\n{}", first.address(), lab.cluster_config()))?;
            working_master(tool, &first, flags)?;
            let (line, newcomers) = (tool.invite_master(&first)?, [second, third]);
            let join =
                |node: &Node| stopwatch::until_served_at(node, (node.address(), 6443).into(), || tool.run(node, &line));
            let laps = side_by_side(&newcomers, join)?;
            let served = laps.iter().map(|it| it.served).max().unwrap_or_default();
            let took = laps.iter().map(|it| it.returned).fold(served, Ord::max);
            eprintln!("bench: {name} took {took:.2?}, and all served after {served:.2?}");
            done[index].add(took);
            serving[index].add(served);
        }
    }
    for (index, name) in KADMS_WAYS {
        bench.scores.ratio(&format!("from one master to three, {name}"), &done[index], ("kubeadm", &done[0]), 0.6);
        show(&format!("until all three serve the API, {name}"), &serving[index], &serving[0]);
    }
    Ok(())
}

pub fn upgrade(bench: &mut Bench) -> Result<()> {
    let mut race = Race::default();
    take_turns(bench, "upgrade", Version::V1_33, |tool, lab| {
        let master = lab.add_node("cp1")?;
        working_master(tool, &master, "")?;
        // Both tools' manuals have the new kubelet installed afterwards.
        master.ok("cp -P /usr/bin/kubelet .")?;
        master.load_release(Version::V1_34)?;
        // On a cordoned node kubeadm leaves out its test Job, which the lab's pause image would hold up for 15 s.
        master.ok("mv kubelet /usr/bin/; kubectl cordon cp1")?;
        let command = format!("{} upgrade apply v{} --yes", tool.name(), Version::V1_34);
        time(|| tool.run(&master, &command)).map(|took| race.add(tool, took))
    })?;
    race.judge(bench, "upgrade of one master", 0.4);
    Ok(())
}
