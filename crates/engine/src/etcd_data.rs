//! Whether a member's data is there. An etcd that finds none founds an empty cluster under the old one's keys.

use kadm_components::Pod;
use kadm_config::{Component, ImageTag, Master, layout};
use kadm_host::Files;

use crate::{Error, Kind, manifest};

/// The folder on the host that a member's pod keeps its data in.
pub fn folder(etcd: &Pod) -> Option<String> {
    etcd.host_path(etcd.flag("data-dir")?)
}

/// `master` with the tag of the etcd that has its data, unless the user has named one. The release's own may be older,
/// or a minor release ahead, and only `apply` and `upgrade` check such a move.
pub fn with_present_image(files: &Files, master: &Master) -> Master {
    let present =
        manifest::or_known_good(files, Component::Etcd).ok().flatten().filter(|etcd| loss(files, etcd).is_none());
    let mut master = master.clone();
    if let Some(etcd) = master.cluster.config.etcd.local.as_mut().filter(|etcd| etcd.image_tag.is_none()) {
        etcd.image_tag = present.and_then(|pod| ImageTag::of_image(pod.image()));
    }
    master
}

/// Where a lone member's data is kept until its new image has proved healthy.
pub fn copy_in(folder: &str) -> String {
    format!("{folder}/{}upgrade", layout::KEPT_ETCD_DATA)
}

/// The loss, if the pod's folder lacks the log or the database.
pub fn loss(files: &Files, etcd: &Pod) -> Option<Error> {
    let folder = folder(etcd)?;
    let log = etcd.flag("wal-dir").and_then(|own| etcd.host_path(own)).unwrap_or(format!("{folder}/member/wal"));
    // A folder that cannot be listed is not known to be lost.
    let has_log =
        !files.list(log).is_ok_and(|paths| !paths.iter().any(|it| it.extension().is_some_and(|end| end == "wal")));
    if has_log && files.exists(format!("{folder}/member/snap/db")) {
        return None;
    }
    let newest =
        files.list(layout::SNAPSHOT_DIR).unwrap_or_default().into_iter().max_by_key(|path| files.changed(path));
    let file = newest.map_or("FILE".into(), |path| path.display().to_string());
    let remedy = format!(
        "mount its disk, or put the data back; else, on the only member, run `kadm etcd restore {file}`, \
         and on one of several `kadm reset` and join it again"
    );
    Some(
        Error::new(Kind::Input, format!("{folder} has lost etcd's data, so the cluster would come back empty"))
            .remedy(remedy),
    )
}
