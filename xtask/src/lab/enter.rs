//! Running a command inside a node.

use std::{convert::Infallible, env, ffi::OsString, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, bail};

use super::{NodeName, boot, cgroup, state::State, vm};

/// How much of a node a command enters.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scope {
    Node,
    /// The command is one of the host's programs, with the node's network.
    Network,
}

#[derive(clap::Args)]
pub struct Options {
    node: NodeName,
    scope: Scope,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// A command that runs, on the node, whatever arguments are added to it.
pub fn command(state: &State, name: NodeName, scope: Scope) -> Command {
    let scope = match scope {
        Scope::Node => "node",
        Scope::Network => "network",
    };
    let mut command = state.internal("enter");
    command.args([&name.to_string(), scope, "--"]);
    command
}

pub fn run(state: &State, options: &Options) -> Result<Infallible> {
    let name = options.node;
    let pid = boot::main_process(state, name).with_context(|| format!("{name} is off; power it on first"))?;
    // The command then sees its cgroups as on a real machine, and cannot outlive the node.
    cgroup::join_process(pid)?;
    let settings = [
        "/usr/bin/env",
        "--ignore-environment",
        "--chdir=/root",
        "HOME=/root",
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
        "KUBECONFIG=/etc/kubernetes/admin.conf",
    ];
    let terminal = env::var("TERM").map(|term| format!("TERM={term}").into());
    let words: Vec<_> =
        settings.map(OsString::from).into_iter().chain(terminal).chain(options.command.clone()).collect();
    let mut command = Command::new("nsenter");
    command.args(["--target", &pid.to_string(), "--net"]);
    match (options.scope, state.node(name).is_vm()) {
        (Scope::Node, true) => command = vm::ssh(state, name, &words),
        (Scope::Node, false) => {
            command.args(["--cgroup", "--ipc", "--mount", "--pid", "--uts", "--root", "--wd"]).args(words);
        }
        (Scope::Network, true) => bail!("{name} is a virtual machine, whose network no program of the host can use"),
        (Scope::Network, false) => drop(command.args(&options.command)),
    }
    Err(command.exec()).context("cannot start nsenter")
}
