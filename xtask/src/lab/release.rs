//! A Kubernetes release in the cache: its binaries, and the images made from them.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{
    Machine,
    download::Upstream,
    host, images, root,
    state::State,
    version::{COREDNS, Version},
};
use crate::{files, process::run};

/// Where a node sees the cached releases.
pub const MOUNT: &str = "/releases";
/// The programs that are installed on a node.
pub const TOOLS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
/// The programs that become images.
const COMPONENTS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"];
/// Holds the images that are safe only on a kernel of the node's own.
const VM_IMAGES: &str = "vm-images";

/// The archives of a release's images. A later one takes the place of an earlier one of its name.
pub fn archives(state: &State, version: Version, machine: Machine) -> Vec<PathBuf> {
    let folders = ["images"].into_iter().chain((machine == Machine::Virtual).then_some(VM_IMAGES));
    folders.flat_map(|folder| files::entries(&state.releases().join(version.to_string()).join(folder))).collect()
}

pub fn ensure(state: &State, version: Version) -> Result<()> {
    root::check_cache(state)?;
    let _lock = state.lock_cache("releases")?;
    files::build_once(&state.releases().join(version.to_string()), |dir| {
        eprintln!("lab: fetching Kubernetes {version} and making its images (once)");
        let fetched = dir.join("fetched");
        let bin = fetched.join("bin");
        if host::has("micromamba") {
            from_conda_forge(version, &fetched)?;
        } else {
            let upstream = Upstream::default();
            TOOLS.iter().chain(&COMPONENTS).try_for_each(|name| upstream.kubernetes(version, name, &bin))?;
            upstream.coredns(&bin)?;
        }
        images::build(&state.root(), &bin, version, state.proxy_mode(), &dir.join("images"))?;
        images::kube_proxy(&state.root(), &bin, version, super::ProxyMode::Iptables, &dir.join(VM_IMAGES))?;
        TOOLS.iter().try_for_each(|tool| files::rename(&bin.join(tool), &dir.join("bin").join(tool)))?;
        files::remove(&fetched)
    })
}

fn from_conda_forge(version: Version, prefix: &Path) -> Result<()> {
    let mut command = Command::new("micromamba");
    command.args(["create", "--yes", "--channel", "conda-forge", "--prefix"]).arg(prefix);
    // Not every version has the package that bundles these.
    command.args(["client", "node", "server"].map(|part| format!("kubernetes-{part}={version}")));
    run(command.arg(format!("coredns={COREDNS}")))
        .with_context(|| format!("cannot get Kubernetes {version} from conda-forge"))?;
    Ok(())
}
