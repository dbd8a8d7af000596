//! A containerd store with a release's images in it. Importing them takes seconds, and cloning the store does not.

use std::process::Command;

use anyhow::Result;

use super::{Machine, Node, NodeName, Version, disk, release, state::State};
use crate::{files, process::run};

const STORE: &str = "lib/containerd";

pub fn ensure(state: &State, version: Version, machine: Machine) -> Result<()> {
    let _lock = state.lock_cache("templates")?;
    files::build_once(&state.template(version, machine), |dir| {
        release::ensure(state, version)?;
        eprintln!("lab: importing the images of Kubernetes {version} (once)");
        // An emulated processor would take minutes, and containerd 2 opens the store of 1.7.
        let name = NodeName::TEMPLATE;
        disk::create(state, name, version, Machine::default())?;
        let node = Node::find(state, name)?;
        node.power_on()?;
        release::archives(state, version, machine).iter().try_for_each(|archive| node.load_image(archive))?;
        node.ok("systemctl stop containerd")?;
        node.power_off()?;
        files::rename(&state.node(name).var().join(STORE), &dir.join(STORE))?;
        files::remove(&state.node(name).0)
    })
}

/// Gives the store to a node that has not booted yet.
pub fn apply(state: &State, name: NodeName, version: Version, machine: Machine) -> Result<()> {
    let (from, to) = (state.template(version, machine).join(STORE), state.node(name).var().join(STORE));
    files::remove(&to)?;
    // containerd never rewrites a blob or an unpacked layer, so nodes can share them, in the page cache as well.
    run(Command::new("cp").args(["--archive", "--link"]).arg(&from).arg(&to))?;
    // It does rewrite its databases, which lie directly in each plugin's directory.
    for database in files::entries(&to).iter().flat_map(|plugin| files::entries(plugin)).filter(|path| path.is_file()) {
        files::remove(&database)?;
        files::copy(&from.join(database.strip_prefix(&to)?), &database)?;
    }
    Ok(())
}
