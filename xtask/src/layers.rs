//! Holds the crates to their layers, and to dependencies that they use.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::{
    files,
    workspace::{Dependency, Package, Workspace},
};

/// The height of each crate. It may use only those that stand lower.
type Heights = BTreeMap<String, usize>;

/// Reads the code map of `docs/architecture.md`. The phases stand side by side, and all else in the table's order.
fn heights(architecture: &str) -> Heights {
    let table = architecture.lines().skip_while(|line| !line.starts_with("| Crate |")).skip(2);
    let (mut heights, mut height, mut is_phase) = (Heights::new(), usize::MAX, false);
    for cell in table.map_while(|row| row.split('|').nth(1)).map(str::trim) {
        match cell.strip_prefix('`').and_then(|name| name.strip_suffix('`')) {
            Some("kadm") => heights.extend([("kadm".into(), height)]),
            Some(name) => heights.extend([(format!("kadm-{name}"), height)]),
            None => is_phase = cell == "**Phases**",
        }
        height -= usize::from(!is_phase);
    }
    heights
}

fn upward(heights: &Heights, user: &str, used: &str) -> Option<String> {
    let points_down = heights.get(used).zip(heights.get(user)).is_some_and(|(used, user)| used < user);
    (used.starts_with("kadm") && !points_down).then(|| format!("{user} uses {used}, which is not below it"))
}

fn sources(dir: &Path) -> Result<String> {
    let text = |path: &std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => sources(path),
        Some(end) if end == "rs" => files::read_text(path),
        _ => Ok(String::new()),
    };
    files::entries(dir).iter().map(text).collect()
}

/// All that a crate's own code can call, also through other crates of the workspace.
fn reached<'a>(workspace: &'a Workspace, name: &str) -> BTreeSet<&'a str> {
    let used = workspace
        .packages
        .iter()
        .filter(|it| it.name == name)
        .flat_map(|it| &it.dependencies)
        .filter(|it| it.kind.is_none());
    used.flat_map(|it| reached(workspace, &it.name).into_iter().chain([it.name.as_str()])).collect()
}

/// A phase plans, and does no I/O.
fn impurities(workspace: &Workspace, package: &Package) -> Result<Vec<String>> {
    let (name, used) = (&package.name, reached(workspace, &package.name));
    let source = sources(&package.manifest_path.with_file_name("src"))?;
    let crates = ["tokio", "kadm-host", "kadm-cluster"].into_iter().filter(|it| used.contains(it));
    let calls = ["std::fs", "std::process", "std::env", "TcpStream", "Instant::now", "SystemTime"]
        .into_iter()
        .filter(|it| source.contains(it));
    Ok(crates.chain(calls).map(|it| format!("{name} is a phase, and reaches {it}")).collect())
}

fn faults(workspace: &Workspace, heights: &Heights, package: &Package) -> Result<Vec<String>> {
    let (name, source) = (&package.name, sources(package.manifest_path.parent().context("a manifest has no folder")?)?);
    let unlisted = name != "xtask" && !heights.contains_key(name);
    let mut faults = Vec::from_iter(unlisted.then(|| format!("the code map lacks {name}")));
    if heights.get(name) == heights.get("kadm-certs") {
        faults.extend(impurities(workspace, package)?);
    }
    if name != "xtask" {
        let cycles = crate::imports::cycles(&package.manifest_path.with_file_name("src"))?;
        faults.extend(cycles.iter().map(|files| format!("in {name} these files import each other: {files}")));
    }
    for Dependency { name: used, kind } in &package.dependencies {
        faults.extend(upward(heights, name, used).filter(|_| kind.is_none()));
        let is_named = ["::", " as "].iter().any(|end| source.contains(&(used.replace('-', "_") + end)));
        faults.extend((!is_named).then(|| format!("{name} does not use {used}")));
    }
    Ok(faults)
}

pub fn check(workspace: &Workspace) -> Result<()> {
    let heights = heights(&files::read_text(workspace.root().join("docs/architecture.md"))?);
    let faults = workspace
        .packages
        .iter()
        .map(|package| faults(workspace, &heights, package))
        .collect::<Result<Vec<_>>>()?
        .concat();
    ensure!(faults.is_empty(), "the crates break the rules of docs/architecture.md:\n{}", faults.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dependency_that_points_down_passes() {
        let heights = heights(include_str!("../../docs/architecture.md"));
        for (user, used, passes) in [
            ("kadm", "kadm-agent", true),
            ("kadm-agent", "kadm-reconcile", true),
            ("kadm-plan", "kadm-config", true),
            ("kadm-config", "serde", true),
            ("kadm-certs", "kadm-etcd", false),
            ("kadm-etcd", "kadm-certs", false),
            ("kadm-plan", "kadm-agent", false),
            ("kadm-config", "kadm-host", false),
            ("kadm-preflight", "kadm", false),
            ("xtask", "kadm-config", false),
        ] {
            assert_eq!(upward(&heights, user, used).is_none(), passes, "{user} and {used}");
        }
    }
}
