//! `cargo xtask lab up`: from nothing to a cluster that kadm built.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::{
    Containerd, Lab, Machine, Node, NodeName, Version, config, enter::Scope, give_default_proxy_mode, has_kvm,
    side_by_side, state::State,
};
use crate::{eventually, workspace::Workspace};

#[derive(clap::Args)]
pub struct Options {
    /// How many of cp1 to cp9 to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=9))]
    masters: u8,
    /// How many of w1 to w20 to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(0..=20))]
    workers: u8,
    /// Make every node a virtual machine. A cluster of them needs KVM
    #[arg(long, conflicts_with_all = ["containerd", "registry", "inventory"])]
    vm: bool,
    /// How many workers that are virtual machines to boot after the others
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u8).range(0..=20))]
    #[arg(conflicts_with_all = ["vm", "registry", "inventory"])]
    vm_workers: u8,
    /// The runtime of the namespace nodes
    #[arg(long, value_name = "VERSION", value_enum, default_value_t)]
    containerd: Containerd,
    /// 1.32.3, 1.33.4 or 1.34.3
    #[arg(long, value_name = "VERSION", default_value_t)]
    kubernetes_version: Version,
    /// Boot the nodes and make no cluster of them
    #[arg(long)]
    bare: bool,
    /// Build the cluster of an RKE cluster.yml, whose addresses are those of lab nodes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["masters", "workers"])]
    inventory: Option<std::path::PathBuf>,
    /// Run a registry with a password on w9, and boot the other nodes with no image
    #[arg(long)]
    registry: bool,
}

pub fn run(state: &State, options: &Options) -> Result<()> {
    let start = Instant::now();
    let workers = usize::from(options.workers + options.vm_workers);
    ensure!(workers <= NodeName::workers().count(), "the lab has room for twenty workers, not {workers}");
    ensure!(
        !options.vm || options.bare || has_kvm(),
        "a control plane in a virtual machine needs KVM, which this machine lacks; use --vm-workers N, or add --bare"
    );
    eprintln!("lab: building kadm");
    let kadm = Workspace::read()?.build_kadm()?;

    let inventory =
        options.inventory.as_ref().map(|path| crate::files::read_text(path).map(|text| (text, path))).transpose()?;
    let mut lab = Lab::start(state.clone(), options.kubernetes_version, Some(kadm))?;
    lab.machine = if options.vm { Machine::Virtual } else { Machine::Namespaces(options.containerd) };
    if options.registry {
        lab.serve_registry()?;
    }
    let mut nodes = match &inventory {
        Some((text, path)) => lab.boot_inventory(text, &path.with_file_name(""))?,
        None => {
            let first = NodeName::control_planes().take(options.masters.into());
            lab.boot_all(&first.chain(NodeName::workers().take(options.workers.into())).collect::<Vec<_>>())?
        }
    };
    let vms: Vec<_> = NodeName::workers().take(workers).skip(options.workers.into()).collect();
    nodes.extend(side_by_side(&vms, |&name| lab.boot(name, lab.version, Machine::Virtual))?);
    if !options.bare {
        let first = if inventory.is_some() { super::start_inventory(&nodes) } else { form_cluster(&nodes) };
        first
            .and_then(wait_until_ready)
            .context("the cluster did not form; the nodes are still up for `lab exec` and `lab logs`")?;
    }

    println!("\nThe lab is up after {:.1?}, with Kubernetes {}.\n", start.elapsed(), lab.version());
    for node in &nodes {
        println!("  {:<4} {}", node.name(), node.address());
    }
    if options.bare {
        let (flag, path) =
            if inventory.is_some() { ("inventory", super::inventory::PATH) } else { ("config", config::PATH) };
        println!("\n  cargo xtask lab exec cp1 kadm init --{flag} {path}");
    } else {
        println!("\n  cargo xtask lab kubectl get pods --all-namespaces");
    }
    println!("  cargo xtask lab exec cp1\n  cargo xtask lab down");
    Ok(())
}

fn form_cluster(nodes: &[Node]) -> Result<&Node> {
    nodes.iter().try_for_each(Node::leave_pod_network_to_kadm)?;
    let (cp, others) = nodes.split_first().context("the lab has no control-plane node")?;
    eprintln!("lab: running kadm init on {}", cp.name());
    let status = cp
        .command(Scope::Node)
        .args(["kadm", "init", "--config", config::PATH, "--pod-network", "builtin"])
        .status()?;
    ensure!(status.success(), "`kadm init` on {} ended with {status}", cp.name());

    let vms: Vec<_> = others.iter().filter(|node| node.is_vm() && !cp.is_vm()).collect();
    if !vms.is_empty() {
        give_default_proxy_mode(cp, &vms)?;
    }
    side_by_side(others, |node| {
        eprintln!("lab: joining {}", node.name());
        node.ok(&cp.ok(&format!("kadm token create --print-join-command --control-plane={}", node.is_control_plane()))?)
    })?;

    Ok(cp)
}

fn wait_until_ready(cp: &Node) -> Result<()> {
    eprintln!("lab: waiting until every node is Ready");
    let wait = "kubectl wait --for=condition=Ready --timeout=10s node --all";
    eventually("every node to be Ready", Duration::from_secs(180), || cp.ok(wait)).map(drop)
}
