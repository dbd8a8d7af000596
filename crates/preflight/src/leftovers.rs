//! What another cluster left on this machine.

use kadm_config::{Component, ControlPlane, Runs, layout};
use kadm_plan::{Disk, Observed};

use crate::findings::{Candidate, Findings, path_check};

pub fn check(files: &Observed, candidate: &Candidate<'_>, findings: &mut Findings) {
    let paths = match candidate.control_plane {
        Some(control_plane) if control_plane.runs == Runs::Etcd => {
            vec![layout::KUBELET_CONF.into(), Component::Etcd.manifest_path()]
        }
        Some(_) => Component::ALL.map(Component::manifest_path).to_vec(),
        None => vec![layout::KUBELET_CONF.into(), layout::BOOTSTRAP_KUBELET_CONF.into()],
    };
    for path in paths.iter().filter(|path| candidate.stored.is_none() && files.exists(path)) {
        findings.fail(
            path_check("FileAvailable", path),
            format!("{path} is left from another cluster"),
            "run `kadm reset` to remove that cluster",
        );
    }
    let etcd = candidate.control_plane.and_then(ControlPlane::own_etcd);
    let own_folder = candidate.stored.and_then(|record| Some(&record.cluster().local_etcd()?.data_dir));
    let Some(etcd) = etcd.filter(|etcd| own_folder != Some(&etcd.data_dir)) else { return };
    let folder = etcd.data_dir.as_str();
    // A disk of its own for etcd has a lost+found, and nothing else.
    let is_harmless = |name: &str| name == "lost+found" || name.starts_with(layout::KEPT_ETCD_DATA);
    let entries = files.list(folder).unwrap_or_default();
    if !entries.iter().all(|entry| entry.file_name().and_then(|name| name.to_str()).is_some_and(is_harmless)) {
        let what = if files.exists(etcd.data_dir.child("member")) {
            "holds another cluster's etcd data"
        } else {
            "is not empty"
        };
        findings.fail(
            path_check("DirAvailable", folder),
            format!("{folder} {what}"),
            "move it away, or choose another etcd.local.dataDir",
        );
    }
}
