//! Restores a snapshot into a scratch etcd, and reads it. That etcd listens on sockets in a private folder alone.

use std::time::Duration;

use jiff::Timestamp;
use kadm_config::yaml;
use kadm_plan::{
    Disk, Error, Fallback, Kind, Mode, Observed, Plan, Progress, Result, Step, Wait,
    cause::{FailureDetector, telling_lines},
    plan,
};
use kadm_state::{
    Restore,
    etcd::{RESTORE_JOB, RESTORE_MANIFEST},
};
use serde_json::json;

use crate::unpack::{self, Target};

const FOLDER: &str = "/var/lib/kadm/scratch-etcd";
const SERVER: &str = "kadm-scratch-etcd";
const READER: &str = "kadm-scratch-reader";
/// etcd wants a port even in the name of a socket.
const CLIENT_URL: &str = "unix://client:0";
const PEER_URL: &str = "unix://peer:0";
/// How long a kubelet may take to notice that a manifest has gone. Until then it starts a removed pod again.
const NOTICE: Duration = Duration::from_secs(2);

pub fn removal() -> Plan {
    let pods = |seen: &Observed| -> Result<Vec<Step>> {
        let all = seen.sandboxes()?.into_iter();
        Ok(all.filter(|it| it.name.starts_with(SERVER) || it.name.starts_with(RESTORE_JOB)).map(Step::NoPod).collect())
    };
    let ended = Wait::new("the scratch etcd to end", 10 * NOTICE, move |seen| {
        Ok(match pods(seen)? {
            pods if pods.is_empty() => Progress::Done,
            _ if seen.waited < NOTICE => Progress::Pending("the kubelet may still start it".into()),
            pods => Progress::Finish(pods.into_iter().collect()),
        })
    });
    plan![Step::absent(RESTORE_MANIFEST), Step::attempt(ended), Step::absent(FOLDER)]
}

/// It ends once the keys under `prefix` are counted, and leaves the scratch etcd to [`removal`].
pub fn plan(seen: &Observed, snapshot: &Restore, image: &str, prefix: &str, limit: Duration) -> Result<Plan> {
    // The kubelet evicts pods when less than 15% of the disk is free.
    if seen.space(FOLDER).is_some_and(|(free, total)| free < 2 * snapshot.span.1 + total / 100 * 15) {
        return Err(Error::new(Kind::Host, format!("{FOLDER} has no room for two copies of the data")));
    }
    let server = json!([
        "etcd",
        "--name=scratch",
        "--data-dir=/work/data",
        "--enable-grpc-gateway=false",
        format!("--listen-client-urls={CLIENT_URL}"),
        format!("--advertise-client-urls={CLIENT_URL}"),
        format!("--listen-peer-urls={PEER_URL}"),
        format!("--initial-advertise-peer-urls={PEER_URL}"),
        format!("--initial-cluster=scratch={PEER_URL}"),
    ]);
    let timeouts = ["dial", "command"].map(|it| format!("--{it}-timeout={}s", limit.as_secs()));
    let count = ["get", "--prefix", "--keys-only", "--limit=1", "--write-out=fields", "--", prefix];
    let reader = ["etcdctl".into(), format!("--endpoints={CLIENT_URL}")]
        .into_iter()
        .chain(timeouts)
        .chain(count.map(String::from));
    let mut pod = unpack::pod(
        &format!("{SERVER}-{}", snapshot.id),
        FOLDER,
        image,
        [(SERVER, server), (READER, reader.collect())],
    );
    // It ends by itself if this command is killed.
    pod["spec"]["activeDeadlineSeconds"] = limit.as_secs().into();
    let since = snapshot.time;
    let is_read = move |seen: &Observed| match (
        keys(seen, since)?,
        seen.exit_of(SERVER, since)?.or(seen.exit_of(READER, since)?),
    ) {
        (Some(_), _) => Ok(Progress::Done),
        (None, Some(exit)) => Err(Error::input("etcd does not serve this snapshot").details(telling_lines(&exit.log))),
        (None, None) => Ok(Progress::Pending("it has not answered; see `journalctl -u kubelet`".into())),
    };
    Ok(plan![
        removal(),
        Step::OnFailure(Fallback { plan: removal(), ..Fallback::default() }),
        unpack::plan(
            Target { name: "scratch".into(), peer: PEER_URL.into(), folder: FOLDER.into(), limit },
            snapshot,
            image
        )?,
        Step::file(RESTORE_MANIFEST, yaml::write(&pod), Mode::Private),
        Wait::new("the scratch etcd", limit, is_read).guarded(&FailureDetector::of_kubelet(seen.now)),
    ])
}

/// How many keys the reader that has started after `since` has counted.
pub fn keys(seen: &Observed, since: Timestamp) -> Result<Option<u64>> {
    let log = seen.exit_of(READER, since)?.filter(|it| it.code == 0).map(|it| it.log).unwrap_or_default();
    Ok(log.iter().find_map(|line| line.strip_prefix("\"Count\" : ")?.trim().parse().ok()))
}
