//! Saving the nodes' logs. They are read from the disk, so a node that is off or stuck has them too.

use std::{path::Path, process::Command};

use anyhow::Result;

use super::{Node, side_by_side, state::State, vm};
use crate::{files, process::run};

/// Replaces `dir` with a directory for each node: `boot.log`, `journal.log` and `pods/`.
pub fn save(state: &State, nodes: &[Node], dir: &Path) -> Result<()> {
    files::remove(dir)?;
    side_by_side(nodes, |node| {
        let (from, to) = (state.node(node.id()), dir.join(node.name()));
        files::copy(&from.boot_log(), &to.join("boot.log"))?;
        if node.is_vm() {
            // What the guest has not flushed is missing if this fails, and the rest is still worth having.
            let _ = node.sh("timeout 20 journalctl --sync; timeout 20 sync");
            vm::extract_logs(&from.disk(), node.is_on(), &from.var())?;
        }
        let journal =
            journal(&if node.is_vm() { state.vm_root() } else { state.root() }, &from.var().join("log/journal"));
        files::write(&to.join("journal.log"), journal.unwrap_or_else(|error| format!("{error:#}\n")))?;
        let pods = from.var().join("log/pods");
        if pods.exists() {
            run(Command::new("cp").arg("--recursive").arg(pods).arg(&to))?;
        }
        Ok(())
    })
    .map(drop)
}

/// The host may have no journalctl, or one too old for the files, so this uses the nodes' own.
fn journal(root: &Path, dir: &Path) -> Result<String> {
    let script = r#"mount --bind "$2" "$1/mnt"
        mount -t proc proc "$1/proc"
        exec chroot "$1" journalctl --directory=/mnt --output=short-precise --no-pager"#;
    run(Command::new("unshare").args(["--mount", "sh", "-ec", script, "sh"]).arg(root).arg(dir))
}
