//! The command line.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};

use crate::{
    Counter, Node, NodeName, Version, bench, checks, counter,
    lab::{self, boot, enter, logs, state::State, up},
    workspace::Workspace,
};

/// The project's own tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check and test, those on the lab included
    Test(checks::Options),
    /// Run the long lab tests, such as a kill or a power cut at every step of init, the pivot and the rollback
    Sweep(crate::sweep::Options),
    /// Measure kadm against kubeadm and against its targets
    Bench(bench::Options),
    /// Build the static binary, a tarball and a .deb, in target/dist
    Dist,
    /// Run a cluster on this machine
    #[command(subcommand)]
    Lab(LabTask),
    #[command(subcommand, hide = true)]
    Internal(Internal),
}

#[derive(Subcommand)]
enum LabTask {
    /// Build kadm, boot new nodes and make a cluster of them, in place of any earlier lab
    Up(up::Options),
    /// Remove every node
    Down,
    /// Run a command on a node, or a shell if none is given
    Exec {
        node: NodeName,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Run kubectl on the first control-plane node that is on
    #[command(disable_help_flag = true)]
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Build kadm and install it on every node that is on
    Push,
    /// Put an image archive or a Kubernetes release on nodes
    Load {
        /// The path of an archive, or a version such as 1.33.4
        what: String,
        /// Every node that is on, by default
        nodes: Vec<NodeName>,
    },
    /// Save journals and pod logs under target/lab-logs/lab
    Logs {
        /// Every node, by default
        nodes: Vec<NodeName>,
    },
    /// Cut or restore a node's power
    Power { position: Position, node: NodeName },
    /// Drop every packet to and from a node
    Partition { node: NodeName },
    /// End a node's partition
    Heal { node: NodeName },
    /// Count the API requests from w1 to cp1 that fail, and fail if any does
    Count {
        #[arg(long, value_name = "N", default_value_t = 30)]
        #[arg(value_parser = clap::value_parser!(u64).range(1..counter::LIMIT.as_secs()))]
        seconds: u64,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Position {
    Off,
    On,
}

/// The steps that the lab runs in a process of their own, because they change its cgroups or namespaces.
#[derive(Subcommand)]
enum Internal {
    Boot { node: NodeName },
    Init { node: NodeName },
    Enter(enter::Options),
    Count,
    Knock { address: std::net::SocketAddr },
}

/// Runs the task that the process's arguments name.
pub fn run() -> Result<()> {
    let task = Task::parse();
    let xtask = env::current_exe().context("cannot find the xtask binary")?;
    let state = || State::open(xtask.clone());
    match task {
        Task::Test(options) => checks::run(&options)?,
        Task::Sweep(options) => crate::sweep::start(&options)?,
        Task::Bench(options) => bench::run(xtask, options)?,
        Task::Internal(Internal::Knock { address }) => bench::stopwatch::knock(address)?,
        Task::Dist => {
            let dist = crate::dist::build()?;
            [dist.binary, dist.tarball, dist.package, dist.checksums]
                .iter()
                .for_each(|it| println!("{}", it.display()));
        }
        Task::Lab(task) => run_lab(task, &state()?)?,
        Task::Internal(Internal::Boot { node }) => match boot::isolate(&state()?, node)? {},
        Task::Internal(Internal::Init { node }) => match boot::become_init(&state()?, node)? {},
        Task::Internal(Internal::Count) => counter::probe::run()?,
        Task::Internal(Internal::Enter(options)) => match enter::run(&state()?, &options)? {},
    }
    Ok(())
}

fn run_lab(task: LabTask, state: &State) -> Result<()> {
    match task {
        LabTask::Up(options) => up::run(state, &options),
        LabTask::Down => {
            let _lock = state.lock()?;
            lab::tear_down(state)
        }
        LabTask::Exec { node, command } if command.is_empty() => exec(&Node::find(state, node)?, vec!["bash".into()]),
        LabTask::Exec { node, command } => exec(&Node::find(state, node)?, command),
        LabTask::Kubectl { arguments } => {
            let cp = running(state)?.into_iter().find(Node::is_control_plane);
            let cp = cp.context("no control-plane node is on; run `cargo xtask lab power on cp1`")?;
            exec(&cp, [vec!["kubectl".into()], arguments].concat())
        }
        LabTask::Push => {
            let nodes = running(state)?;
            let kadm = Workspace::read()?.build_kadm()?;
            nodes.iter().try_for_each(|node| node.install_kadm(&kadm))
        }
        LabTask::Load { what, nodes } => {
            let nodes = if nodes.is_empty() { running(state)? } else { named(state, &nodes)? };
            let archive = PathBuf::from(&what);
            if archive.is_file() {
                return nodes.iter().try_for_each(|node| node.load_image(&archive));
            }
            let version: Version = what.parse().with_context(|| format!("there is no file called {what}"))?;
            nodes.iter().try_for_each(|node| node.load_release(version))
        }
        LabTask::Logs { nodes } => {
            let nodes = if nodes.is_empty() { Node::all(state) } else { named(state, &nodes)? };
            ensure!(!nodes.is_empty(), "the lab has no nodes; run `cargo xtask lab up`");
            let dir = Workspace::read()?.logs_dir("lab");
            logs::save(state, &nodes, &dir)?;
            println!("{}", dir.display());
            Ok(())
        }
        LabTask::Power { position: Position::Off, node } => Node::find(state, node)?.power_off(),
        LabTask::Power { position: Position::On, node } => Node::find(state, node)?.power_on(),
        LabTask::Partition { node } => Node::find(state, node)?.partition(),
        LabTask::Heal { node } => Node::find(state, node)?.heal(),
        LabTask::Count { seconds } => {
            let counter = Counter::start(&Node::find(state, "w1".parse()?)?, &Node::find(state, "cp1".parse()?)?)?;
            eprintln!("lab: counting for {seconds} s");
            thread::sleep(Duration::from_secs(seconds));
            let report = counter.finish()?;
            println!("{report}");
            ensure!(report.is_clean(), "the API did not serve the counter without fault");
            Ok(())
        }
    }
}

/// Replaces this process, so that the command gets the terminal and its exit status is the caller's to see.
fn exec(node: &Node, command: Vec<OsString>) -> Result<()> {
    Err(node.command(enter::Scope::Node).args(command).exec()).context("cannot start the xtask binary")
}

fn named(state: &State, names: &[NodeName]) -> Result<Vec<Node>> {
    names.iter().map(|&name| Node::find(state, name)).collect()
}

fn running(state: &State) -> Result<Vec<Node>> {
    let nodes: Vec<_> = Node::all(state).into_iter().filter(Node::is_on).collect();
    ensure!(!nodes.is_empty(), "no node is on; run `cargo xtask lab up`");
    Ok(nodes)
}
