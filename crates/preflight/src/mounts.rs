//! Files that a flag names, but that its pod cannot see. A controller may open such a file long after its start.

use kadm_components::{Situation, static_pod};

use crate::findings::{Candidate, Findings};

pub fn check(candidate: &Candidate<'_>, findings: &mut Findings) {
    let Some(control_plane) = candidate.control_plane else { return };
    for pod in control_plane
        .components()
        .into_iter()
        .filter_map(|component| static_pod(control_plane, component, &Situation::default()).ok())
    {
        for message in pod.unmounted() {
            let component = pod.component();
            let remedy = match component {
                kadm_config::Component::Etcd => {
                    format!("use etcd.local.dataDir or {}, or mount it with a patch", control_plane.cluster.pki("etcd"))
                }
                _ => format!("add it to {}.extraVolumes", component.section()),
            };
            findings.fail("FileMounted", message, remedy);
        }
    }
}
