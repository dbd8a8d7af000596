//! Files that a flag names, but that its pod cannot see. A controller may open such a file long after its start.

use kadm_components::{Situation, static_pod};
use kadm_host::Files;

use crate::{Candidate, Findings};

/// Whether a component must be able to read what this flag names.
fn is_input(flag: &str) -> bool {
    ["file", "config", "certificate", "key"].iter().any(|end| flag.ends_with(end))
        && !matches!(flag, "log-file" | "cloud-config")
}

pub fn check(files: &Files, candidate: &Candidate<'_>, findings: &mut Findings) {
    let Some(master) = candidate.master else { return };
    for pod in master
        .components()
        .into_iter()
        .filter_map(|component| static_pod(master, component, &Situation::default()).ok())
    {
        let unseen = |(flag, path): &(&str, &str)| {
            is_input(flag) && path.starts_with('/') && files.is_file(path) && pod.host_path(path).is_none()
        };
        for (flag, path) in pod.flags().into_iter().filter(unseen) {
            let component = pod.component();
            let message = format!("`{flag}` of {component} names {path}, which is not mounted in its pod");
            let remedy = match component {
                kadm_config::Component::Etcd => {
                    format!("move it to {}, or mount it with a patch", master.cluster.pki("etcd"))
                }
                _ => format!("add it to {}.extraVolumes", component.section()),
            };
            findings.fail("FileMounted", message, remedy);
        }
    }
}
