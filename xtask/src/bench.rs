//! `cargo xtask bench`: the time and memory that a release build takes to plan large inventories.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::files;
use crate::workspace::{Profile, Workspace};

const RUNS: usize = 15;
const SIZES: [u32; 2] = [500, 5_000];
const TIME_LIMIT: Duration = Duration::from_secs(2);
const MEGABYTE_LIMIT: f64 = 200.0;

/// Three masters, and workers that each have a label of their own and a taint.
fn inventory(nodes: u32) -> String {
    let node = |index: u32| {
        let role = if index < 3 { "controlplane, etcd" } else { "worker" };
        let (high, low) = (index / 250, index % 250 + 1);
        format!(
            "- address: node-{index}.example\n  internal_address: 172.16.{high}.{low}\n  user: ops\n  role: [{role}]\n  \
             labels: {{slot: s{index}}}\n  taints: [{{key: rack, value: r{high}, effect: NoSchedule}}]\n"
        )
    };
    format!("kubernetes_version: v1.34.3\nnodes:\n{}", (0..nodes).map(node).collect::<String>())
}

/// One run's time, and its peak of resident memory in MB.
fn plan(kadm: &Path, file: &Path) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let mut command = Command::new(kadm);
    command.args(["plan", "-o", "json", "--inventory"]).arg(file).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start kadm")?;
    let (mut output, status) =
        (child.stdout.take().context("kadm has no output")?, format!("/proc/{}/status", child.id()));
    let (mut buffer, mut peak, mut unsampled) = (vec![0; 1 << 16], 0.0_f64, usize::MAX);
    // kadm cannot run ahead of its reader by more than the pipe holds, so the last sample is near its end.
    while let count @ 1.. = output.read(&mut buffer)? {
        unsampled = unsampled.saturating_add(count);
        if unsampled >= buffer.len() {
            let text = files::read_text(&status)?;
            let kilobytes =
                text.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
            (peak, unsampled) = (peak.max(kilobytes.unwrap_or(0.0) * 1024.0 / 1e6), 0);
        }
    }
    ensure!(child.wait()?.success(), "`kadm plan --inventory {}` failed", file.display());
    Ok((start.elapsed(), peak))
}

pub fn run() -> Result<()> {
    let workspace = Workspace::read()?;
    let kadm = workspace.build_kadm(Profile::Release)?.context("the workspace has no package called kadm")?;
    let file = |nodes: u32| workspace.logs_dir("bench").join(format!("{nodes}.yml"));
    SIZES.into_iter().try_for_each(|nodes| files::write(&file(nodes), inventory(nodes)))?;
    // A shared machine's speed drifts. So the sizes take turns, and each turn plans as many nodes in all.
    let turn = |nodes: u32| {
        let count = SIZES[1] / nodes;
        let runs = (0..count).map(|_| plan(&kadm, &file(nodes))).collect::<Result<Vec<_>>>()?;
        let memory = runs.iter().map(|(_, memory)| *memory).fold(0.0, f64::max);
        anyhow::Ok((runs.iter().map(|(time, _)| *time).sum::<Duration>() / count, memory))
    };
    let turns = (0..RUNS).map(|_| Ok([turn(SIZES[0])?, turn(SIZES[1])?])).collect::<Result<Vec<_>>>()?;
    let mut results = Vec::new();
    for (index, nodes) in SIZES.into_iter().enumerate() {
        let mut runs: Vec<_> = turns.iter().map(|turn| turn[index]).collect();
        runs.sort_by_key(|(time, _)| *time);
        let (median, memory) = (runs[RUNS / 2].0, runs.iter().map(|(_, memory)| *memory).fold(0.0, f64::max));
        println!(
            "plan, {nodes} nodes: {median:.0?} ({:.0?} to {:.0?}), at most {memory:.1} MB",
            runs[0].0,
            runs[RUNS - 1].0
        );
        results.push((median, memory));
    }
    let (small, large) = (results[0], results[1]);
    let growth = (large.0.as_secs_f64() / small.0.as_secs_f64(), large.1 / small.1);
    println!("ten times the nodes: {:.1} times the time, {:.1} times the memory", growth.0, growth.1);
    ensure!(large.0 < TIME_LIMIT && large.1 < MEGABYTE_LIMIT, "the limits are {TIME_LIMIT:?} and {MEGABYTE_LIMIT} MB");
    ensure!(growth.0 <= 10.0 && growth.1 <= 10.0, "the cost grows faster than the number of nodes");
    Ok(())
}
