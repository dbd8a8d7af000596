//! `cargo xtask lab up`: from nothing to a cluster that kadm built.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::enter::Scope;
use super::state::State;
use super::{Lab, Node, NodeName, Version, config, side_by_side};
use crate::eventually;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub struct Options {
    /// How many of cp1 to cp9 to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=9))]
    masters: u8,
    /// How many of w1 to w9 to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(0..=9))]
    workers: u8,
    /// 1.32.3, 1.33.4 or 1.34.3
    #[arg(long, value_name = "VERSION", default_value_t)]
    kubernetes_version: Version,
    /// Boot the nodes and make no cluster of them
    #[arg(long)]
    bare: bool,
}

pub fn run(state: &State, options: &Options) -> Result<()> {
    let start = Instant::now();
    eprintln!("lab: building kadm");
    let kadm = Workspace::read()?.build_kadm()?;
    ensure!(options.bare || kadm.is_some(), "the workspace has no package called kadm; add --bare to do without");

    let lab = Lab::start(state.clone(), options.kubernetes_version, kadm)?;
    let masters = NodeName::masters().take(options.masters.into());
    let names: Vec<_> = masters.chain(NodeName::workers().take(options.workers.into())).collect();
    let nodes = lab.boot_all(&names)?;
    if !options.bare {
        form_cluster(&nodes)
            .context("the cluster did not form; the nodes are still up for `lab exec` and `lab logs`")?;
    }

    println!("\nThe lab is up after {:.1?}, with Kubernetes {}.\n", start.elapsed(), lab.version());
    for node in &nodes {
        println!("  {:<4} {}", node.name(), node.address());
    }
    if options.bare {
        println!("\n  cargo xtask lab exec cp1 kadm init --config {}", config::PATH);
    } else {
        println!("\n  cargo xtask lab kubectl get pods --all-namespaces");
    }
    println!("  cargo xtask lab exec cp1\n  cargo xtask lab down");
    Ok(())
}

fn form_cluster(nodes: &[Node]) -> Result<()> {
    let (master, others) = nodes.split_first().context("the lab has no master")?;
    eprintln!("lab: running kadm init on {}", master.name());
    let status = master.command(Scope::Node).args(["kadm", "init", "--config", config::PATH]).status()?;
    ensure!(status.success(), "`kadm init` on {} ended with {status}", master.name());

    side_by_side(others, |node| {
        eprintln!("lab: joining {}", node.name());
        node.ok(&master.ok(&format!("kadm token create --print-join-command --control-plane={}", node.is_master()))?)
    })?;

    eprintln!("lab: waiting until every node is Ready");
    let names = nodes.iter().map(Node::name).collect::<Vec<_>>().join(" ");
    let wait = format!("kubectl wait --for=condition=Ready --timeout=10s node {names}");
    eventually("every node to be Ready", Duration::from_secs(180), || master.ok(&wait)).map(drop)
}
