//! What the tests share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use xtask::{Lab, Node, eventually};

/// The real kubeadm.
pub const UPSTREAM: &str = "/usr/bin/kubeadm";
/// kadm under kubeadm's name. It comes first on the `PATH`, so a plain `kubeadm` is this one.
pub const LINK: &str = "/usr/local/bin/kubeadm";

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn inputs() -> PathBuf {
    repository().join("testdata/kubeadm")
}

/// Boots a node that has the link, and the inputs in `/root/inputs` with the lab's `RELEASE` and `PROXY_MODE`.
pub fn node(lab: &Lab, name: &str) -> Result<Node> {
    let node = lab.add_node(name)?;
    node.prepare_for_kubeadm()?;
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("inputs", inputs())?;
    node.write("/root/inputs.tar", archive.into_inner()?)?;
    node.ok(&format!(
        "tar -xf inputs.tar; find inputs -type f -exec sed -i 's/RELEASE/v{}/; s/PROXY_MODE/{}/' {{}} +; ln -s kadm {LINK}",
        lab.version(),
        lab.proxy_mode()
    ))?;
    Ok(node)
}

/// Runs a script until it succeeds.
pub fn soon(node: &Node, script: &str) -> Result<String> {
    eventually(script, Duration::from_secs(90), || node.ok(script))
}

/// One field of an object in the cluster.
pub fn field(cp: &Node, object: &str, path: &str) -> Result<String> {
    cp.ok(&format!("kubectl -n kube-system get {object} -o jsonpath='{{{path}}}'"))
}

/// The words that a running program was started with.
pub fn arguments(node: &Node, program: &str) -> Result<Vec<String>> {
    let words = node.read(&format!("/proc/{}/cmdline", node.ok(&format!("pidof -s {program}"))?))?;
    Ok(words.split('\0').map(str::to_owned).collect())
}
