//! Kills kadm, or cuts the power, after each of a command's changes; then runs it again and checks the cluster.

use std::thread;

use anyhow::{Context, Result, ensure};
use xtask::{Lab, Node, eventually, lab};

use crate::support::*;

const PIVOT: &str = "kadm phase selfhost";
const UNDO: &str = "kadm phase selfhost --undo";
/// No command makes this many changes, so a sweep that gets here is not ending.
const MOST_STEPS: usize = 60;
/// Picks the sample. Any seed must pass.
const SEED: usize = 20_261_225;

#[derive(Clone, Copy, Debug)]
enum Blow {
    Kill,
    PowerCut,
}

/// Stops `command` after its `step`-th change and runs it again. It gives false when the command has fewer steps.
fn interrupt(node: &Node, command: &str, step: usize, blow: Blow) -> Result<bool> {
    node.ok("rm -f pid")?;
    // A debug build stops itself there, so that the blow lands at exactly that step.
    let mut running = node.spawn(&format!("KADM_FREEZE_AFTER={step} {command} >log 2>&1 & echo $! >pid; wait $!"))?;
    let frozen = eventually("the step", 4 * MINUTE, || {
        if running.is_running() { node.ok("grep -q stopped /proc/$(cat pid)/status").map(|_| true) } else { Ok(false) }
    })?;
    if frozen {
        println!("{}: {blow:?} in `{command}` at step {step}, after: {}", node.name(), node.ok("tail -1 log")?);
        match blow {
            Blow::Kill => node.ok("kill -9 $(cat pid)").and_then(|_| running.wait()).map(drop)?,
            Blow::PowerCut => node.power_off().and_then(|()| node.power_on())?,
        }
        node.ok(command)?;
    } else {
        ensure!(running.wait()?.status.success(), "{}", node.read("/root/log")?);
    }
    check(node, command == PIVOT || command == INIT)?;
    Ok(frozen)
}

fn check(node: &Node, self_hosted: bool) -> Result<()> {
    handed_back(node)?;
    assert_eq!(node.ok("ls -A /etc/kubernetes/manifests")?, if self_hosted { "etcd.yaml" } else { STATIC_MANIFESTS });
    assert_eq!(
        system(node, "get ds,deploy -l tier=control-plane -o name")?.lines().count(),
        if self_hosted { 3 } else { 0 }
    );
    assert_eq!(node.ok("kadm token list -o jsonpath='{.kind} '")?, "BootstrapToken");
    schedules(node)
}

/// Strikes at each step of `commands` in turn, until none of them has another.
fn sweep(node: &Node, commands: &[&str], between: &str, blow: Blow) -> Result<usize> {
    let mut blows = 0;
    for step in 1..MOST_STEPS {
        let before = blows;
        for command in commands {
            blows += usize::from(
                interrupt(node, command, step, blow)
                    .with_context(|| format!("{blow:?} in `{command}` at step {step}"))?,
            );
        }
        if blows == before {
            return Ok(blows);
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
    let init = |name, blow| sweep(&node(&lab, name)?, &[STATIC_INIT], "kadm reset --force", blow);
    // On a static master, `init` is the pivot too.
    let pivot = |name, command, blow| {
        let node = node(&lab, name)?;
        node.ok(STATIC_INIT)?;
        sweep(&node, &[command, UNDO], "true", blow)
    };
    let outcomes = thread::scope(|scope| {
        [
            scope.spawn(|| init("cp1", Blow::Kill).and_then(|kills| Ok(kills + init("cp2", Blow::PowerCut)?))),
            scope.spawn(|| pivot("cp3", INIT, Blow::Kill)),
            scope.spawn(|| pivot("cp4", PIVOT, Blow::PowerCut)),
        ]
        .map(|thread| thread.join().expect("the sweep does not panic").inspect_err(|error| println!("{error:?}")))
    });
    let blows = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
    println!("{} blows in all", blows.iter().sum::<usize>());
    ensure!(blows.iter().all(|count| *count >= 10), "{blows:?}");
    Ok(())
}

#[test]
fn a_seeded_sample() -> Result<()> {
    let lab = lab!()?;
    let node = node(&lab, "cp1")?;
    let mut seed = SEED;
    // Each command has at least this many steps.
    for (command, steps) in [(STATIC_INIT, 12), (PIVOT, 7), (UNDO, 5)] {
        let (step, blow) = (seed % steps + 1, [Blow::Kill, Blow::PowerCut][seed / steps % 2]);
        seed /= 2 * steps;
        ensure!(interrupt(&node, command, step, blow)?, "`{command}` has no step {step}");
    }
    Ok(())
}
