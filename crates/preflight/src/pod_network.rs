//! What the built-in pod network needs.

use std::path::Path;

use kadm_config::layout;
use kadm_host::{Files, process};

use crate::{Candidate, Findings};

const CHECK: &str = "PodNetwork";
const PLUGIN_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];

pub fn check(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) {
    if !candidate.cluster.has_builtin_network() {
        return;
    }
    for program in ["ip", "iptables"].into_iter().filter(|program| process::find(program).is_none()) {
        findings.fail(CHECK, format!("the built-in pod network needs `{program}`"), "install it");
    }
    let has_plugins =
        |folder: &&str| ["bridge", "host-local", "portmap"].iter().all(|it| files.exists(Path::new(folder).join(it)));
    if !PLUGIN_FOLDERS.iter().any(has_plugins) {
        let message =
            format!("the bridge, host-local and portmap plugins are in none of {}", PLUGIN_FOLDERS.join(", "));
        findings.warn(CHECK, message, "install the standard CNI plugins where the runtime looks for them");
    }
    let is_configuration =
        |path: &&Path| path.extension().is_some_and(|end| ["conf", "conflist", "json"].iter().any(|it| end == *it));
    let (own, found) = (Path::new(layout::CNI_CONFIG), files.list(layout::CNI_DIR).unwrap_or_default());
    for other in found.iter().map(|path| path.as_path()).filter(is_configuration).filter(|path| *path != own) {
        // The runtime takes the first by name, and a later one only until kadm's is written.
        let (message, remedy) = (format!("{} configures another pod network", other.display()), "move it away");
        if other < own { findings.fail(CHECK, message, remedy) } else { findings.warn(CHECK, message, remedy) }
    }
}
