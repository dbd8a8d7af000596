//! Each node's cgroups, on hosts with either version. They are also how the lab finds all that a node runs.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{NodeName, state::State};
use crate::{eventually, files};

const UNIFIED_MOUNT: &str = "/sys/fs/cgroup";

/// One mounted hierarchy, and a process's place in it.
#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    /// As the kernel lists them, such as `cpu,cpuacct` or `name=systemd`. Version 2 lists none.
    pub controllers: String,
    mount: PathBuf,
    current: PathBuf,
}

impl Hierarchy {
    pub fn is_unified(&self) -> bool {
        self.controllers.is_empty()
    }

    fn group(&self, state: &State, name: NodeName) -> PathBuf {
        // Under the caller, the caller's limits cover the lab. Version 2 gives no controllers to the children of a
        // group that has processes, so there the nodes go at the top.
        (if self.is_unified() { &self.mount } else { &self.current }).join(group_name(state, name))
    }
}

/// The hierarchies that nodes use, with the place of `process` (an id or `self`) in each.
pub fn hierarchies(process: &str) -> Result<Vec<Hierarchy>> {
    let found =
        parse(&files::read_text("/proc/self/mountinfo")?, &files::read_text(format!("/proc/{process}/cgroup"))?);
    ensure!(!found.is_empty(), "no cgroup hierarchy is mounted; mount cgroup2 on {UNIFIED_MOUNT}");
    Ok(found)
}

fn parse(mountinfo: &str, membership: &str) -> Vec<Hierarchy> {
    let locate = |controllers: &str, path: &str, line: &str| {
        let (place, source) = line.split_once(" - ")?;
        let [_, _, _, root, mount, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
        let matches = match source.split(' ').collect::<Vec<_>>()[..] {
            // A hybrid host mounts version 2 elsewhere, without the controllers, and counts as version 1.
            ["cgroup2", ..] => controllers.is_empty() && mount == UNIFIED_MOUNT,
            ["cgroup", _, options] => controllers.split(',').all(|name| options.split(',').any(|have| have == name)),
            _ => false,
        };
        let current = Path::new(mount).join(Path::new(path).strip_prefix(root).unwrap_or(Path::new("")));
        matches.then(|| Hierarchy { controllers: controllers.into(), mount: mount.into(), current })
    };
    let places = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let mut found: Vec<_> =
        places.filter_map(|(names, path)| mountinfo.lines().find_map(|line| locate(names, path, line))).collect();
    if found.iter().any(Hierarchy::is_unified) {
        found.retain(Hierarchy::is_unified);
    }
    found
}

fn group_name(state: &State, name: NodeName) -> String {
    format!("{}{name}", state.cgroup_prefix())
}

pub fn create(state: &State, name: NodeName) -> Result<()> {
    for hierarchy in hierarchies("self")? {
        let group = hierarchy.group(state, name);
        files::create_dir(&group)?;
        if hierarchy.is_unified() {
            warn_of_missing_controllers(&group)?;
        } else if hierarchy.controllers.split(',').any(|controller| controller == "cpuset") {
            // A new cpuset is empty, and takes no process until it is filled.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                files::write(&group.join(file), files::read(&hierarchy.current.join(file))?)?;
            }
        }
    }
    Ok(())
}

/// Turning a controller on at the top affects the whole machine, so that is left to its owner.
fn warn_of_missing_controllers(group: &Path) -> Result<()> {
    let available = files::read_text(group.join("cgroup.controllers"))?;
    for needed in ["cpu", "cpuset", "memory", "pids"] {
        if !available.split_whitespace().any(|controller| controller == needed) {
            eprintln!(
                "lab: warning: the kubelet needs the {needed} controller; \
                 run `echo +{needed} >{UNIFIED_MOUNT}/cgroup.subtree_control`"
            );
        }
    }
    Ok(())
}

/// Gives all of a node's processes this many thousandths of a core together. The period is short, so that it acts like
/// a slow core and not like one that pauses.
pub fn limit_cpu(state: &State, name: NodeName, millicores: Option<u32>) -> Result<()> {
    const PERIOD: u32 = 20_000;
    let quota = millicores.map(|share| (PERIOD * share / 1000).to_string());
    for group in hierarchies("self")?.iter().map(|hierarchy| hierarchy.group(state, name)) {
        if group.join("cpu.max").exists() {
            files::write(&group.join("cpu.max"), format!("{} {PERIOD}", quota.as_deref().unwrap_or("max")))?;
        } else if group.join("cpu.cfs_quota_us").exists() {
            files::write(&group.join("cpu.cfs_period_us"), PERIOD.to_string())?;
            files::write(&group.join("cpu.cfs_quota_us"), quota.as_deref().unwrap_or("-1"))?;
        }
    }
    Ok(())
}

/// Moves this process into the groups that [`create`] made in its parent.
pub fn join_new(state: &State, name: NodeName) -> Result<()> {
    hierarchies("self")?.iter().try_for_each(|hierarchy| join(&hierarchy.group(state, name)))
}

/// Moves this process next to another.
pub fn join_process(pid: Pid) -> Result<()> {
    hierarchies(&pid.to_string())?.iter().try_for_each(|hierarchy| join(&hierarchy.current))
}

fn join(group: &Path) -> Result<()> {
    fs::write(group.join("cgroup.procs"), "0").with_context(|| format!("cannot join the cgroup {}", group.display()))
}

pub fn contains(state: &State, name: NodeName, pid: Pid) -> bool {
    let group = group_name(state, name);
    files::read_text(format!("/proc/{pid}/cgroup")).is_ok_and(|text| text.split(['/', '\n']).any(|part| part == group))
}

/// The nodes that have a cgroup anywhere, whoever booted them.
pub fn nodes(state: &State) -> Result<Vec<NodeName>> {
    Ok(find(state)?.into_iter().map(|(name, _)| name).collect::<BTreeSet<_>>().into_iter().collect())
}

fn find(state: &State) -> Result<Vec<(NodeName, PathBuf)>> {
    let prefix = state.cgroup_prefix();
    let mut pending: Vec<_> = hierarchies("self")?.into_iter().map(|hierarchy| hierarchy.mount).collect();
    let mut found = Vec::new();
    while let Some(group) = pending.pop() {
        match group.file_name().and_then(|name| name.to_str()?.strip_prefix(&prefix)?.parse().ok()) {
            Some(name) => found.push((name, group)),
            None => pending.extend(children(&group)),
        }
    }
    Ok(found)
}

/// Removes a node's groups, and kills whatever stays in them.
pub fn remove(state: &State, name: NodeName) -> Result<()> {
    let groups: Vec<_> =
        find(state)?.into_iter().filter_map(|(owner, group)| (owner == name).then_some(group)).collect();
    let start = Instant::now();
    eventually(&format!("the processes of {name} to end"), Duration::from_secs(60), || {
        // The node's parents on the host end by themselves once they have reaped it. Killing them earlier would
        // leave that to the host's init, which in a container may never do it.
        let kill = start.elapsed() > Duration::from_secs(2);
        remove_trees(groups.iter().cloned(), kill)
    })
}

/// Goes on past a busy group, because what frees it may be in a later one.
fn remove_trees(groups: impl Iterator<Item = PathBuf>, kill: bool) -> Result<()> {
    let results: Vec<_> = groups.map(|group| remove_tree(&group, kill)).collect();
    results.into_iter().collect()
}

fn remove_tree(group: &Path, kill: bool) -> Result<()> {
    // runc freezes a container to update it, and under version 1 a frozen process cannot die.
    let _ = fs::write(group.join("freezer.state"), "THAWED");
    if kill {
        let members = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    remove_trees(children(group), kill)?;
    match fs::remove_dir(group) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove the cgroup {}", group.display())),
    }
}

fn children(group: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hierarchy(controllers: &str, mount: &str, current: &str) -> Hierarchy {
        Hierarchy { controllers: controllers.into(), mount: mount.into(), current: current.into() }
    }

    #[test]
    fn a_hybrid_host_counts_as_version_1() {
        let mountinfo = "\
30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw
31 25 0:27 / /sys/fs/cgroup/systemd rw shared:6 - cgroup cgroup rw,xattr,name=systemd
32 25 0:28 /box /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
        let expected = [
            hierarchy("cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct/job"),
            hierarchy("name=systemd", "/sys/fs/cgroup/systemd", "/sys/fs/cgroup/systemd/user.slice"),
        ];
        assert_eq!(parse(mountinfo, "3:rdma:/\n2:cpu,cpuacct:/box/job\n1:name=systemd:/user.slice\n0::/\n"), expected);
    }

    #[test]
    fn a_version_2_host_has_one_hierarchy() {
        let mountinfo = "30 25 0:26 / /sys/fs/cgroup rw shared:5 - cgroup2 cgroup2 rw,nsdelegate";
        assert_eq!(
            parse(mountinfo, "0::/user.slice\n"),
            [hierarchy("", "/sys/fs/cgroup", "/sys/fs/cgroup/user.slice")]
        );
    }
}
