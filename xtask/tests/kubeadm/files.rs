//! Both tools write a control-plane node's files from the same configuration, on a node with no cluster.

use std::{
    io::Read,
    panic::resume_unwind,
    sync::{Mutex, PoisonError},
    thread,
};

use anyhow::{Context, Result};
use xtask::{Node, Version, lab};

use crate::{
    cases::Case,
    compare::Comparison,
    meaning::Facts,
    support::{self, LINK, UPSTREAM},
};

const IN_EVERY_RELEASE: [&str; 7] = [
    "Cgroup driver",
    "Key encoding",
    "Repeated flags",
    "Dollar signs",
    "Probes without anonymous access",
    "Probes of a moved server",
    "Corefile",
];
const BEFORE_1_34: [&str; 2] = ["etcd's flags", "`timeoutForControlPlane`"];

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn match_kubeadm_1_32() -> Result<()> {
    compare_all(Version::V1_32).map(|comparison| comparison.expect(&[&IN_EVERY_RELEASE[..], &BEFORE_1_34].concat()))
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn match_kubeadm_1_33() -> Result<()> {
    compare_all(Version::V1_33).map(|comparison| comparison.expect(&[&IN_EVERY_RELEASE[..], &BEFORE_1_34].concat()))
}

#[test]
fn match_kubeadm_1_34() -> Result<()> {
    compare_all(Version::V1_34).map(|comparison| comparison.expect(&IN_EVERY_RELEASE))
}

#[test]
fn under_its_own_name_kadm_adds_only_the_handover() -> Result<()> {
    let lab = lab!()?;
    let node = support::node(&lab, "cp1")?;
    node.ok("systemctl stop kubelet")?;
    let mut comparison = Comparison::default();
    comparison.add("own-name", &written(&node, UPSTREAM, "names")?, &written(&node, "kadm", "names")?);
    comparison.expect(&[
        "Cgroup driver",
        "Key encoding",
        "Handover",
        "Request burst",
        "Node address",
        "kube-proxy's ConfigMaps",
        "kube-proxy's server",
    ]);
    Ok(())
}

fn compare_all(version: Version) -> Result<Comparison> {
    let lab = lab!(version)?;
    let cases: Vec<_> = Case::all()?.into_iter().filter(|case| case.suits(version)).collect();
    let (waiting, comparison) = (Mutex::new(cases), Mutex::new(Comparison::default()));
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work = |node: Node| {
        node.ok("systemctl stop kubelet")?;
        while let Some(Case { name, .. }) = next() {
            let (kubeadm, kadm) = (written(&node, UPSTREAM, &name)?, written(&node, LINK, &name)?);
            comparison.lock().unwrap_or_else(PoisonError::into_inner).add(&name, &kubeadm, &kadm);
        }
        anyhow::Ok(())
    };
    // Two nodes share the cases, which halves the time.
    let (first, second) = (support::node(&lab, "cp1")?, support::node(&lab, "cp2")?);
    thread::scope(|scope| {
        let other = scope.spawn(|| work(second));
        work(first).and(other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    Ok(comparison.into_inner()?)
}

fn written(node: &Node, tool: &str, case: &str) -> Result<Facts> {
    node.ok(&format!("bash -e inputs/phases.sh {tool} inputs/cases/{case}.yaml"))?;
    let archive = node.read_bytes("/tmp/written.tar")?;
    let mut facts = Facts::default();
    for entry in tar::Archive::new(archive.as_slice()).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let (path, mut content) = (entry.path()?.display().to_string(), String::new());
            entry.read_to_string(&mut content)?;
            let header = entry.header();
            let access = format!("{:o} {}:{}", header.mode()?, header.uid()?, header.gid()?);
            facts.add(&format!("{path}/access"), &access.into());
            facts.add_file(&path, &content).with_context(|| format!("{path} from {tool} for {case}"))?;
        }
    }
    Ok(facts)
}
