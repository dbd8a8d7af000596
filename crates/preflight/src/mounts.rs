//! Files that a flag names, but that its pod cannot see. A controller may open such a file long after its start.

use kadm_components::{Situation, static_pod};

use crate::{Candidate, Findings};

pub fn check(candidate: &Candidate<'_>, findings: &mut Findings) {
    let Some(master) = candidate.master else { return };
    for pod in master
        .components()
        .into_iter()
        .filter_map(|component| static_pod(master, component, &Situation::default()).ok())
    {
        for message in pod.unmounted() {
            let component = pod.component();
            let remedy = match component {
                kadm_config::Component::Etcd => {
                    format!("use etcd.local.dataDir or {}, or mount it with a patch", master.cluster.pki("etcd"))
                }
                _ => format!("add it to {}.extraVolumes", component.section()),
            };
            findings.fail("FileMounted", message, remedy);
        }
    }
}
