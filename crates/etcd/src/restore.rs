//! Makes a snapshot this node's data. etcd's own tool does it, from etcd's image, while the cluster still runs.

use jiff::Timestamp;
use kadm_components::{
    etcd::{peer_url, url},
    rootless::Ownership,
};
use kadm_config::{Component, ControlPlane, EtcdVersion, layout, yaml};
use kadm_plan::{
    Disk, Error, Fallback, Kind, Mode, Observed, Plan, Progress, Result, Step, Wait,
    cause::{FailureDetector, telling_lines},
    cri::{Exit, Hosting},
    etcd::Change,
    plan,
    systemd::{KUBELET, Verb},
};
use kadm_state::{
    NodeSpec, Phase, Restore,
    etcd::{self, RESTORE_JOB as JOB, RESTORE_MANIFEST},
    static_pods,
};
use serde_json::{Value, json};

const ANNOUNCED: &str = " announced";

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

fn job(control_plane: &ControlPlane, (image, program): &(String, &str), folder: &str, token: &str, bump: u64) -> Value {
    let (name, peer) = (&control_plane.node.name, peer_url(control_plane));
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

pub fn restore(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let (Some(restore), Some(control_plane), None) = (spec.restore(), spec.member(), etcd::restore_mark(spec, seen))
    else {
        return Ok(Plan::default());
    };
    let pod = spec
        .pods
        .iter()
        .find(|pod| pod.component() == Component::Etcd)
        .ok_or_else(|| Error::input("the backup does not describe etcd"))?;
    let (tools, data_dir) =
        (tools(pod.image())?, etcd::folder(pod).ok_or_else(|| Error::input("etcd's manifest mounts no data folder"))?);
    if seen.space(&data_dir).is_some_and(|(free, _)| free < 2 * restore.span.1 + (128 << 20)) {
        return Err(Error::new(Kind::Host, format!("{data_dir} has no room for the restored data beside the old")));
    }
    let folder = format!("{data_dir}/{JOB}");
    let leftovers = Plan::absent([RESTORE_MANIFEST, &folder]);
    Ok(plan![
        Step::start(seen, KUBELET)?,
        leftovers.clone(),
        Step::OnFailure(Fallback { plan: leftovers, ..Fallback::default() }),
        Step::PrivateFolder(data_dir.clone()),
        Step::PrivateFolder(folder.clone()),
        Step::Extracted { from: restore.file.clone(), span: restore.span, to: format!("{folder}/snapshot.db") },
        unpack(control_plane, restore.clone(), folder, tools),
        Step::absent(RESTORE_MANIFEST),
        Step::OnFailure(Fallback::default()),
        install(restore, &data_dir, seen),
    ])
}

/// Runs the first tool, and the rest if its image lacks it.
fn unpack(control_plane: ControlPlane, restore: Restore, folder: String, tools: Vec<(String, &'static str)>) -> Step {
    let lacks_tool = |exit: &Exit| exit.log.iter().any(|line| line.contains("executable file not found"));
    Step::later(move |seen| {
        let (since, is_last, token) = (seen.now, tools.len() == 1, format!("{}{}", restore.id, tools.len()));
        let has_ended = move |seen: &Observed| match seen.exit_of(JOB, since)? {
            None => Ok(Progress::Pending(format!("the pod {JOB} has not ended; see `journalctl -u kubelet`"))),
            Some(exit) if exit.code == 0 || (lacks_tool(&exit) && !is_last) => Ok(Progress::Done),
            Some(exit) => Err(Error::input("etcd cannot restore this snapshot").details(telling_lines(&exit.log))),
        };
        let next =
            (!is_last).then(|| unpack(control_plane.clone(), restore.clone(), folder.clone(), tools[1..].to_vec()));
        let pod = job(&control_plane, &tools[0], &folder, &token, bump(restore.reached, seen.now));
        Ok(plan![
            Step::file(RESTORE_MANIFEST, yaml::write(&pod), Mode::Private),
            Wait::new("the snapshot to be unpacked", control_plane.node.timeouts.control_plane.0, has_ended)
                .guarded(&FailureDetector::of_kubelet(since)),
            Step::later(move |seen| Ok(seen
                .exit_of(JOB, since)?
                .filter(|exit| exit.code != 0)
                .and(next.clone())
                .into())),
        ])
    })
}

/// Stops the control plane, and puts the data in place.
fn install(restore: &Restore, data_dir: &str, seen: &Observed) -> Plan {
    let (new, live) = (format!("{data_dir}/{JOB}/data/member"), format!("{data_dir}/member"));
    let kept = format!("{data_dir}/{}", restore.kept_name());
    let pods = Step::later(|seen| {
        let containers = seen.containers()?;
        Ok(seen
            .sandboxes()?
            .into_iter()
            .filter(|pod| containers.iter().any(|it| it.pod.name == pod.name))
            .map(Step::NoPod)
            .collect())
    });
    plan![
        Plan::from_iter([layout::AGENT_UNIT, KUBELET].map(|unit| Step::Service(Verb::Stop, unit))),
        Step::later(|_| Ok(Plan::absent(Component::CONTROL_PLANE.map(Component::standby_manifest_path)))),
        pods,
        Step::Quiet(Step::secret(format!("{new}/{}", etcd::RESTORE_MARK), restore.id.clone()).into()),
        seen.owner(data_dir).map(|(user, group)| Step::Owned(Ownership { path: new.clone(), user, group, mode: None })),
        // An etcd that finds no data founds an empty cluster, so there is no moment without any.
        match seen.exists(&live) {
            true => plan![Step::Swapped(new, kept.clone()), Step::Swapped(kept, live)],
            false => Step::Swapped(new, live).into(),
        },
        Step::absent(format!("{data_dir}/{JOB}")),
    ]
}

/// Starts the member on its restored data, and leaves the time there by which a lost member is told from this one.
pub fn announce_restore(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let mark = etcd::restore_mark(spec, seen).filter(|(_, text)| !text.ends_with(ANNOUNCED));
    let (Some(restore), Some(control_plane), Some((mark, text))) = (spec.restore(), spec.member(), mark) else {
        return Ok(Plan::default());
    };
    let pods: Vec<_> = spec.pods.iter().filter(|pod| pod.component() == Component::Etcd).cloned().collect();
    let has_leader =
        |seen: &Observed| Ok(Progress::when(seen.quorum([]).is_ok_and(|it| it.leader().is_some()), "it has no leader"));
    let detector = FailureDetector::new(seen.now, Hosting::Static, &pods);
    let member = url(control_plane.api.ip(), layout::ETCD_CLIENT_PORT);
    Ok(plan![
        spec.selects(Phase::Manifests).then(|| static_pods::plan(seen, &control_plane, &pods)).transpose()?,
        // A node that was fenced has it disabled.
        Step::Service(Verb::Enable, KUBELET),
        Step::start(seen, KUBELET)?,
        if control_plane.cluster.kadm.agent { Step::start(seen, layout::AGENT_UNIT)? } else { None },
        Wait::new("etcd", spec.limit(), has_leader).guarded(&detector),
        Step::Etcd(member, Change::Put(etcd::RESTORED_KEY, restore.time.to_string())),
        Step::absent(etcd::STOPPED),
        Step::Quiet(Step::secret(mark, text + ANNOUNCED).into()),
    ])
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
