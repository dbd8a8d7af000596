//! Kills kadm, or cuts the power, after each of a command's changes; then runs it again and checks the cluster.

use std::thread;

use anyhow::{Context, Result, ensure};
use xtask::{Child, Lab, Node, eventually, lab};

use crate::support::*;

const PIVOT: &str = "kadm phase selfhost";
/// [`INIT`], spelt so that it can be told from the one that runs on a static control-plane node.
const FIRST_INIT: &str = "kadm init --config cluster.yaml";
const UNDO: &str = "kadm phase selfhost --undo";
/// No command makes this many changes, so a sweep that gets here is not ending.
const MOST_STEPS: usize = 80;
/// Picks the sample, and which steps get a kill and which a power cut. The next seed swaps the two.
pub fn seed() -> usize {
    std::env::var("KADM_SWEEP_SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(20_261_225)
}

#[derive(Clone, Copy, Debug)]
enum Interruption {
    Kill,
    PowerCut,
}

/// Stops `command` after its `step`-th change. It gives none when the command has fewer steps, and has succeeded.
pub fn freeze(node: &Node, command: &str, step: usize) -> Result<Option<Child>> {
    node.ok("rm -f pid")?;
    // A debug build stops itself there, so that it is interrupted at exactly that step.
    let mut running = node.spawn(&format!("KADM_FREEZE_AFTER={step} {command} >log 2>&1 & echo $! >pid; wait $!"))?;
    let frozen = eventually("the step", 4 * MINUTE, || {
        if running.is_running() { node.ok("grep -q stopped /proc/$(cat pid)/status").map(|_| true) } else { Ok(false) }
    })?;
    if !frozen {
        ensure!(running.wait()?.status.success(), "{}", node.read("/root/log")?);
        return Ok(None);
    }
    println!("{}: `{command}` is at step {step}, after: {}", node.name(), node.ok("tail -1 log")?);
    Ok(Some(running))
}

/// Interrupts it there, and says whether the command had that step.
fn strike(node: &Node, command: &str, step: usize, interruption: Interruption) -> Result<bool> {
    let Some(running) = freeze(node, command, step)? else { return Ok(false) };
    println!("{}: {interruption:?}", node.name());
    match interruption {
        Interruption::Kill => node.ok("kill -9 $(cat pid)").and_then(|_| running.wait()).map(|_| true),
        Interruption::PowerCut => node.power_off().and_then(|()| node.power_on()).map(|()| true),
    }
}

/// Strikes a control-plane node's `command`, runs it again and checks the cluster. It gives false when the command has
/// fewer steps.
fn interrupt(node: &Node, command: &str, step: usize, interruption: Interruption) -> Result<bool> {
    let frozen = strike(node, command, step, interruption)?;
    if frozen {
        if command != STATIC_INIT && command != FIRST_INIT {
            eventually("the API to serve with no one's help", MINUTE, || {
                node.ok("kubectl get --raw /readyz --request-timeout=2s")
            })?;
        }
        node.ok(command)?;
    }
    check(node, [PIVOT, INIT, FIRST_INIT].contains(&command))?;
    Ok(frozen)
}

fn check(node: &Node, self_hosted: bool) -> Result<()> {
    handed_back(node)?;
    assert_eq!(node.ok("ls -A /etc/kubernetes/manifests")?, if self_hosted { "etcd.yaml" } else { STATIC_MANIFESTS });
    assert_eq!(
        system(node, "get ds,deploy -l tier=control-plane -o name")?.lines().count(),
        if self_hosted { 3 } else { 0 }
    );
    assert_eq!(node.ok("kubectl get service kubernetes -o jsonpath='{..targetPort}'")?, "6443");
    assert_eq!(node.ok("kadm token list -o jsonpath='{.kind} '")?, "BootstrapToken");
    schedules(node)
}

pub fn first_step() -> usize {
    std::env::var("KADM_SWEEP_FROM").ok().and_then(|step| step.parse().ok()).unwrap_or(1)
}

/// Each step, and how it is interrupted.
fn steps() -> impl Iterator<Item = (usize, Interruption)> {
    (first_step()..MOST_STEPS).map(|step| (step, [Interruption::Kill, Interruption::PowerCut][(seed() % 2 + step) % 2]))
}

/// Strikes at each step of `commands` in turn, until none of them has another.
fn sweep(node: &Node, commands: &[&str], between: &str) -> Result<usize> {
    let mut count = 0;
    for (step, interruption) in steps() {
        let before = count;
        for command in commands {
            // On a static control-plane node `init` is the pivot too, so the two take turns.
            let command = if *command == PIVOT && step % 4 < 2 { INIT } else { command };
            count += usize::from(
                interrupt(node, command, step, interruption)
                    .with_context(|| format!("{interruption:?} in `{command}` at step {step}"))?,
            );
        }
        if count == before {
            return Ok(count);
        }
        node.ok(between)?;
    }
    anyhow::bail!("{commands:?} still had more steps after {MOST_STEPS}")
}

fn node(lab: &Lab, name: &str) -> Result<Node> {
    let node = lab.add_node(name)?;
    configure(lab, &node, "encryptionAlgorithm: ECDSA-P256")?;
    Ok(node)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn every_step() -> Result<()> {
    let lab = lab!()?;
    let (fresh, running) = (node(&lab, "cp1")?, node(&lab, "cp2")?);
    let outcomes = thread::scope(|scope| {
        [
            scope.spawn(|| sweep(&fresh, &[STATIC_INIT], "kadm reset --force")),
            scope.spawn(|| running.ok(STATIC_INIT).and_then(|_| sweep(&running, &[PIVOT, UNDO], "true"))),
        ]
        .map(|thread| thread.join().expect("the sweep does not panic").inspect_err(|error| println!("{error:?}")))
    });
    let count = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
    println!("{} interruptions in all", count.iter().sum::<usize>());
    ensure!(count.iter().all(|count| *count >= 10), "{count:?}");
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn each_step_of_a_control_plane_node_that_starts_as_standbys() -> Result<()> {
    let lab = lab!()?;
    let count = sweep(&node(&lab, "cp1")?, &[FIRST_INIT], "kadm reset --force")?;
    println!("{count} interruptions in all");
    ensure!(count >= 10, "{count}");
    Ok(())
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn each_step_of_a_workers_join() -> Result<()> {
    // The command is printed, so the token stays in a file.
    const JOIN: &str = "kadm join --token $(cat string)";
    // It takes the kubelet's identity, kube-proxy's pod and its rules.
    const ASK: &str = "curl -sk --max-time 2 https://10.96.0.1/readyz";
    let lab = lab!()?;
    let (cp, worker) = (node(&lab, "cp1")?, lab.add_node("w1")?);
    cp.ok(STATIC_INIT)?;
    worker.write("/root/string", cp.ok("kadm token create --print-join-command | awk '{print $NF}'")?)?;
    for (count, (step, interruption)) in steps().enumerate() {
        worker.ok(&format!("not {ASK}"))?;
        if !strike(&worker, JOIN, step, interruption)? {
            println!("{count} interruptions in all");
            ensure!(count >= 10, "{count}");
            return Ok(());
        }
        worker.ok(JOIN)?;
        cp.ok("kubectl wait --for=condition=Ready --timeout=60s node/w1")?;
        prints(&worker, ASK, "ok")?;
        // A reset leaves kube-proxy's rules, and a reboot does not.
        worker.ok("kadm status; kadm reset --force; sync")?;
        worker.power_off().and_then(|()| worker.power_on())?;
        cp.ok("kubectl delete node w1")?;
    }
    anyhow::bail!("`join` still had more steps after {MOST_STEPS}")
}

#[test]
fn a_seeded_sample() -> Result<()> {
    let lab = lab!()?;
    let node = node(&lab, "cp1")?;
    let mut seed = seed();
    // Each command has at least this many steps.
    for (command, steps) in [(STATIC_INIT, 24), (PIVOT, 12), (UNDO, 10)] {
        let (step, interruption) = (seed % steps + 1, [Interruption::Kill, Interruption::PowerCut][seed / steps % 2]);
        seed /= 2 * steps;
        ensure!(interrupt(&node, command, step, interruption)?, "`{command}` has no step {step}");
    }
    Ok(())
}
