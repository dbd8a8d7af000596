//! Makes a snapshot this master's data. etcd's own tool does it, from etcd's image, while the cluster still runs.

use jiff::Timestamp;
use kadm_components::{Pod, etcd::peer_url, rootless::Ownership};
use kadm_config::{Component, EtcdVersion, Master, layout, yaml};
use kadm_engine::{
    Error, Kind, Plan, Progress, Result, Run, Step,
    cause::{Lookout, telling_lines},
};
use kadm_host::{
    Mode,
    cri::{Origin, Runtime},
    systemd::{KUBELET, Verb},
};
use serde_json::{Value, json};

use super::Backup;

/// The name of the pod that unpacks a snapshot, and of the folder that it works in.
pub(crate) const JOB: &str = "kadm-restore";

pub(crate) fn manifest_path() -> String {
    format!("{}/{JOB}.yaml", layout::MANIFEST_DIR)
}

/// The images and their programs that may be able to restore for the etcd of `image`, the likeliest first.
fn tools(image: &str) -> Result<Vec<(String, &'static str)>> {
    let own = |program| (image.to_owned(), program);
    let Some(version) = EtcdVersion::of_image(image) else { return Ok(vec![own("etcdutl"), own("etcdctl")]) };
    let sibling = |version: EtcdVersion| {
        let name = image.split('@').next().and_then(|tagged| tagged.rsplit_once(':')).unwrap_or_default().0;
        format!("{name}:{}", version.image_tag())
    };
    // Kubernetes' images lack etcdutl before 3.6.5, and from 3.6 on etcdctl cannot restore. Moving the revision on
    // takes 3.4.27 or 3.5.10.
    match (version.minor, version.patch) {
        (..=3, _) | (4, ..=26) | (5, ..=9) => {
            let message =
                format!("etcd {version} cannot move a snapshot's revision on, so clients would keep stale data");
            let image = sibling(EtcdVersion::new(5, 16));
            Err(Error::input(message)
                .remedy(format!("put {image} or a later 3.5 in {}", Component::Etcd.manifest_path())))
        }
        (4 | 5, _) => Ok(vec![own("etcdctl"), own("etcdutl")]),
        (6, ..=4) => Ok(vec![own("etcdutl"), (sibling(EtcdVersion::new(6, 5)), "etcdutl")]),
        _ => Ok(vec![own("etcdutl")]),
    }
}

fn job(master: &Master, (image, program): &(String, &str), folder: &str, token: &str, bump: u64) -> Value {
    let (name, peer) = (&master.node.name, peer_url(master));
    let command = json!([
        program,
        "snapshot",
        "restore",
        "/work/snapshot.db",
        "--data-dir=/work/data",
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        // A new identity keeps the old cluster's members out, should they come back.
        format!("--initial-cluster-token={token}"),
        format!("--bump-revision={bump}"),
        "--mark-compacted",
    ]);
    let mounts = [json!({"name": "work", "mountPath": "/work"})];
    let container = json!({"name": JOB, "image": image, "imagePullPolicy": "IfNotPresent", "command": command, "volumeMounts": mounts});
    let volumes = [json!({"name": "work", "hostPath": {"path": folder, "type": "Directory"}})];
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        // A kubelet that has not reached the API adds a pod, but replaces none.
        "metadata": {"name": format!("{JOB}-{token}"), "namespace": "kube-system"},
        "spec": {
            "containers": [container],
            "hostNetwork": true,
            "priority": kadm_components::NODE_CRITICAL_PRIORITY,
            "priorityClassName": "system-node-critical",
            "restartPolicy": "Never",
            "volumes": volumes,
        },
    })
}

/// How far to move the revision on, so that it passes every one that a watcher has seen. That is known only while the
/// old etcd answers; else the milliseconds since 2025 do, which grow faster than any cluster writes on average.
fn bump(reached: u64, now: Timestamp) -> u64 {
    const START_OF_2025: i64 = 1_735_689_600_000;
    u64::try_from(now.as_millisecond() - START_OF_2025).unwrap_or(0).max(reached + 1_000_000_000)
}

/// The restored data, beside the live data.
pub struct Restored {
    data_dir: String,
}

fn staging(data_dir: &str) -> String {
    format!("{data_dir}/{JOB}")
}

/// Unpacks the snapshot with the image of `etcd`. The kubelet must be running.
pub async fn unpack(run: &Run, master: &Master, etcd: &Pod, backup: &Backup, reached: u64) -> Result<Restored> {
    let tools = tools(etcd.image())?;
    let data_dir =
        kadm_engine::etcd_data::folder(etcd).ok_or_else(|| Error::input("etcd's manifest mounts no data folder"))?;
    let (folder, manifest) = (staging(&data_dir), manifest_path());
    if run.files.space(&data_dir).is_some_and(|(free, _)| free < 2 * backup.size() + (128 << 20)) {
        return Err(Error::new(Kind::Host, format!("{data_dir} has no room for the restored data beside the old")));
    }
    let mut plan = Plan::default();
    plan.absent(&manifest)
        .absent(&folder)
        .push(Step::PrivateFolder(data_dir.clone()))
        .push(Step::PrivateFolder(folder.clone()));
    run.apply(plan).await?;
    if !run.dry_run {
        let mut draft = run.files.draft(format!("{folder}/snapshot.db"))?;
        draft.with(|file| backup.extract(file))?;
        draft.commit()?;
    }
    let mut outcome = Ok(());
    for tool in &tools {
        let token = kadm_config::hex(&kadm_host::random::<8>()?);
        outcome =
            run_job(run, master, &manifest, &job(master, tool, &folder, &token, bump(reached, kadm_host::now()))).await;
        let lacks_it = |error: &Error| error.0.details.iter().any(|line| line.contains("executable file not found"));
        if !outcome.as_ref().is_err_and(lacks_it) {
            break;
        }
    }
    let leftovers = [manifest].into_iter().chain(outcome.is_err().then_some(folder));
    run.apply(leftovers.map(|path| Step::Absent(path.into())).collect::<Plan>()).await?;
    outcome.map(|()| Restored { data_dir })
}

async fn run_job(run: &Run, master: &Master, manifest: &str, job: &Value) -> Result<()> {
    let (since, mut plan) = (kadm_host::now(), Plan::default());
    plan.file(manifest, yaml::write(job), Mode::Private);
    run.apply(plan).await?;
    let (runtime, mut lookout) =
        (Runtime::at(&master.node.cri_socket), Lookout::new(&master.node, since, Origin::Static, &[]));
    run.wait("the snapshot to be unpacked", master.node.timeouts.control_plane.0, async || {
        lookout.check().await?;
        match runtime.exit_of(JOB, since).await? {
            None => Ok(Progress::Pending(format!("the pod {JOB} has not ended; see `journalctl -u kubelet`"))),
            Some(exit) if exit.code == 0 => Ok(Progress::Done),
            Some(exit) => Err(Error::input("etcd cannot restore this snapshot").details(telling_lines(&exit.log))),
        }
    })
    .await
}

impl Restored {
    /// Stops the control plane and puts the data in place. It gives the folder of the old data, if there was any.
    pub async fn install(self, run: &Run, master: &Master, now: Timestamp) -> Result<Option<String>> {
        let (data_dir, socket) = (&self.data_dir, &master.node.cri_socket);
        let standbys = Component::CONTROL_PLANE.map(|component| Step::Absent(component.standby_manifest_path().into()));
        run.apply(
            [layout::AGENT_UNIT, KUBELET]
                .map(|unit| Step::Service(Verb::Stop, unit))
                .into_iter()
                .chain(standbys)
                .collect::<Plan>(),
        )
        .await?;
        let containers = Runtime::at(socket).control_plane().await?;
        crate::reset::remove_pods(run, socket, |name| containers.iter().any(|it| it.pod_name == name)).await?;

        let (new, live) = (format!("{}/data/member", staging(data_dir)), format!("{data_dir}/member"));
        let kept = run
            .files
            .exists(&live)
            .then(|| format!("{data_dir}/{}{}", layout::KEPT_ETCD_DATA, now.strftime("%Y%m%dT%H%M%SZ")));
        let mut plan = Plan::default();
        if let Some((user, group)) = run.files.owner(data_dir) {
            plan.push(Step::Owned(Ownership { path: new.clone(), user, group, mode: None }));
        }
        // An etcd that finds no data founds an empty cluster, so there is no moment without any.
        match &kept {
            Some(kept) => plan.push(Step::Swapped(new, kept.clone())).push(Step::Swapped(kept.clone(), live)),
            None => plan.push(Step::Swapped(new, live)),
        };
        plan.absent(staging(data_dir));
        run.apply(plan).await.map(|_| kept)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_image_is_asked_for_the_program_that_it_has() {
        let tools = |tag: &str| {
            let found = super::tools(&format!("mirror:5000/etcd{tag}")).ok()?;
            Some(
                found
                    .iter()
                    .map(|(image, program)| format!("{} {program}", &image[16..]))
                    .collect::<Vec<_>>()
                    .join(", "),
            )
        };
        assert_eq!(tools(":3.5.16-0").unwrap(), ":3.5.16-0 etcdctl, :3.5.16-0 etcdutl");
        assert_eq!(tools(":3.6.4-0").unwrap(), ":3.6.4-0 etcdutl, :3.6.5-0 etcdutl");
        assert_eq!(tools(":3.7.0-0").unwrap(), ":3.7.0-0 etcdutl");
        assert_eq!(tools("@sha256:00").unwrap(), "@sha256:00 etcdutl, @sha256:00 etcdctl");
        assert_eq!([tools(":3.4.16-0"), tools(":3.5.9-0")], [None, None]);
    }
}
