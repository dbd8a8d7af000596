//! A master's way into etcd and out of it. No step here lowers the number of healthy voters below a majority.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use kadm_cluster::{
    Api, Locator,
    etcd::{Change, Member},
    pods,
};
use kadm_components::etcd::{ADVERTISED_URLS, peer_url};
use kadm_config::{Component, DnsName, Master};
use kadm_engine::{
    Error, Kind, Plan, Progress, Result, Run, Step,
    cause::Lookout,
    quorum::{self, Quorum, Seat},
};
use kadm_host::{
    Files,
    systemd::{KUBELET, Verb},
};
use serde_json::Value;

/// A member that is silent for this long is not merely busy.
const SILENCE: Duration = Duration::from_secs(8);
/// etcd refuses changes for seconds at a time, and each try is several new connections.
const PAUSE: Duration = Duration::from_millis(300);

/// Finds the members by their pods, as kubeadm does.
pub async fn client_urls(api: &Api) -> Result<Vec<String>> {
    let pods = api.list::<Value>(&pods::labelled("component=etcd")).await?;
    let urls = pods.iter().filter_map(|pod| pod["metadata"]["annotations"][ADVERTISED_URLS].as_str());
    Ok(urls.flat_map(|urls| urls.split(',')).map(str::to_owned).collect())
}

/// A master that is on its way into etcd.
pub struct Applicant<'a> {
    pub run: &'a Run,
    pub master: &'a Master,
    /// The client URLs of some members.
    pub members: Vec<String>,
}

impl Applicant<'_> {
    async fn survey(&self, files: &Files) -> Result<Quorum> {
        Quorum::survey(files, self.master, &self.members).await
    }

    fn data(&self) -> String {
        self.master.cluster.local_etcd().map(|etcd| etcd.data_dir.child("member")).unwrap_or_default()
    }

    pub fn has_data(&self) -> bool {
        self.run.files.exists(self.data())
    }

    /// Refuses what etcd would refuse, or what would leave it worse off. `files` holds the credentials.
    pub async fn check(&self, files: &Files) -> Result<()> {
        let give_up = tokio::time::Instant::now() + SILENCE;
        loop {
            let error = match self.survey(files).await {
                Ok(quorum) => match self.obstacle(&quorum) {
                    None => return Ok(()),
                    Some(error) => error,
                },
                Err(error) => error.remedy("open TCP ports 2379 and 2380 between the masters"),
            };
            if error.0.kind == Kind::Input || tokio::time::Instant::now() > give_up {
                return Err(error);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn obstacle(&self, quorum: &Quorum) -> Option<Error> {
        let (own, has_data) = (quorum.own(self.master), self.has_data());
        let remove = |name: &str| format!("run `kadm node remove {name}` on a living master, then join again");
        let is_forerunner = |seat: &&Seat| match own {
            Some(own) if own.member.id == seat.member.id => !has_data && !own.member.is_learner,
            _ => seat.member.name == self.master.node.name.as_str(),
        };
        if let Some(seat) = quorum.seats.iter().find(is_forerunner) {
            let message =
                format!("etcd still has a member, {}, with this machine's name or address", seat.member.label());
            return Some(Error::input(message).remedy(remove(seat.member.label())));
        }
        match (own, quorum.silent().first()) {
            (None, _) if has_data => Some(
                Error::input(format!("{} holds data, but etcd has no such member", self.data()))
                    .remedy("run `kadm reset`, then join again"),
            ),
            (None, Some(silent)) => Some(
                Error::new(Kind::Cluster, format!("etcd takes no new member while {silent} does not answer"))
                    .remedy(format!("bring it back; or, if it is gone for good, {}", remove(silent))),
            ),
            _ => None,
        }
    }

    /// Makes this master a learner, unless it is a member, and gives every member as `name=URL`.
    pub async fn enrol(&self) -> Result<Vec<String>> {
        let (run, own_url) = (self.run, peer_url(self.master));
        let mut peers = vec![format!("{}={own_url}", self.master.node.name)];
        if run.dry_run {
            run.apply(Step::Etcd(Change::AddLearner(own_url.clone()))).await?;
            run.note("the learner would get its vote once it has caught up");
        }
        // etcd takes one learner at a time, so masters that join together take turns here.
        run.wait("a place in etcd", self.master.node.timeouts.etcd_call.0, async || {
            let quorum = match self.survey(&run.files).await {
                Ok(quorum) => quorum,
                Err(error) => return Ok(Progress::Pending(error.0.message)),
            };
            let change = match (quorum.own(self.master), quorum.seats.iter().find(|seat| seat.member.is_learner)) {
                // A learner that has run and lost its data would crash at the leader's first message.
                (Some(Seat { member, .. }), _) if member.is_learner && !member.name.is_empty() && !self.has_data() => {
                    Change::Remove(member.clone())
                }
                (Some(own), _) => {
                    let others = quorum.seats.iter().map(|seat| &seat.member).filter(|other| other.id != own.member.id);
                    peers.extend(others.flat_map(|it| it.peer_urls.iter().map(|url| format!("{}={url}", it.name))));
                    return Ok(Progress::Done);
                }
                (None, Some(Seat { member, .. })) => {
                    tokio::time::sleep(PAUSE).await;
                    let other = member.label();
                    return Ok(Progress::Pending(format!(
                        "{other} is joining; if that join was given up, run `kadm node remove {other}` on a master"
                    )));
                }
                (None, None) => Change::AddLearner(own_url.clone()),
            };
            let reason = ask_leader(run, &quorum, change).await.err().map(|error| error.0.message);
            Ok(Progress::Pending(reason.unwrap_or("the learner is not listed yet".into())))
        })
        .await?;
        Ok(peers)
    }

    /// Waits until the learner has caught up, which etcd itself judges, and gives it its vote.
    pub async fn promote(&self, lookout: &mut Lookout) -> Result<()> {
        let run = self.run;
        run.wait("this etcd member to catch up", self.master.node.timeouts.etcd_call.0, async || {
            lookout.check().await?;
            let quorum = match self.survey(&run.files).await {
                Ok(quorum) => quorum,
                Err(error) => return Ok(Progress::Pending(error.0.message)),
            };
            match quorum.own(self.master) {
                None => Err(Error::new(Kind::Cluster, "this master's etcd member was removed while it joined")),
                // A new cluster's log is so short that etcd would promote a learner that has never run.
                Some(own) if !own.is_healthy() => {
                    tokio::time::sleep(PAUSE).await;
                    Ok(Progress::Pending("it has no leader; open TCP port 2380 between the masters".into()))
                }
                Some(own) if own.member.is_learner => {
                    Ok(Progress::of(ask_leader(run, &quorum, Change::Promote(own.member.clone())).await))
                }
                Some(_) => Ok(Progress::Done),
            }
        })
        .await
    }

    /// Gives the learner's place up after a failure, so that it blocks no other master. A voter stays.
    pub async fn withdraw(&self) -> Result<()> {
        let quorum = self.survey(&self.run.files).await?;
        let Some(own) = quorum.own(self.master).filter(|own| own.member.is_learner) else { return Ok(()) };
        ask_leader(self.run, &quorum, Change::Remove(own.member.clone())).await?;
        self.run.apply(Step::Service(Verb::Stop, KUBELET)).await?;
        discard(self.run, self.master).await
    }
}

/// Removes the pod and the data of a member that etcd has let go.
async fn discard(run: &Run, master: &Master) -> Result<()> {
    run.apply(Step::Absent(Component::Etcd.manifest_path().into())).await?;
    crate::reset::remove_pods(run, &master.node.cri_socket, |name| name == format!("etcd-{}", master.node.name))
        .await?;
    let data = master.cluster.local_etcd().map(|etcd| Step::Absent(etcd.data_dir.child("member").into()));
    run.apply(Plan::from_iter(data)).await.map(drop)
}

/// Whether etcd would go on without this master's member.
pub async fn can_retire(files: &Files, master: &Master) -> bool {
    let survives =
        |quorum: &Quorum, own: &Member| quorum.other_than(own).is_some() && quorum.tolerance_without(own).is_some();
    Quorum::survey(files, master, &[])
        .await
        .is_ok_and(|quorum| quorum.own(master).is_none_or(|own| survives(&quorum, &own.member)))
}

/// Takes a master's member out of etcd, while the master stays.
pub async fn retire(run: &Run, master: &Master) -> Result<()> {
    let quorum = Quorum::survey(&run.files, master, &[]).await?;
    if let Some(own) = quorum.own(master) {
        quorum.other_than(&own.member).ok_or_else(no_quorum)?;
        remove(run, master, &quorum, &own.member).await?;
    }
    discard(run, master).await?;
    let leaves =
        kadm_components::certificates::leaves(master).into_iter().filter(|leaf| leaf.stem.starts_with("etcd/"));
    let paths = leaves.flat_map(|leaf| ["crt", "key"].map(|end| master.cluster.pki(&format!("{}.{end}", leaf.stem))));
    run.apply(paths.map(|path| Step::Absent(path.into())).collect::<Plan>()).await.map(drop)
}

async fn ask_leader(run: &Run, quorum: &Quorum, change: Change) -> Result<()> {
    let outcome = quorum.ask_leader(run, change).await;
    if outcome.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
    outcome
}

/// Refuses to let this master go when the members that stay would have no majority.
pub async fn check_leaving(files: &Files, master: &Master, hints: &[String]) -> Result<()> {
    let refusal = |message: String| {
        Error::new(Kind::Cluster, format!("{message}, so resetting this master would break etcd's quorum")).remedy(
            "bring them back, or remove them with `kadm node remove`; to reset all the same, give --break-quorum",
        )
    };
    let quorum = match Quorum::survey(files, master, hints).await {
        Ok(quorum) => quorum,
        Err(error) if error.0.kind == Kind::Cluster && quorum::known_urls(files, master).len() > 1 => {
            return Err(refusal("neither this master's etcd member nor any other answers".into()));
        }
        // A lone master that is broken is the usual reason for a reset.
        Err(_) => return Ok(()),
    };
    match quorum.own(master).filter(|own| !own.member.is_learner && quorum.voters().count() > 1) {
        Some(own) if quorum.tolerance().and(quorum.tolerance_without(&own.member)).is_none() => {
            Err(refusal(format!("these etcd members do not answer: {}", quorum.silent().join(", "))))
        }
        _ => Ok(()),
    }
}

pub fn no_quorum() -> Error {
    Error::new(Kind::Cluster, "etcd has lost its quorum")
        .remedy("bring the other masters back, or restore a snapshot with `kadm etcd restore`")
}

/// Removes a member, unless it is the only voter.
pub async fn remove(run: &Run, master: &Master, quorum: &Quorum, member: &Member) -> Result<()> {
    if quorum.voters().all(|seat| seat.member.id == member.id) {
        return Ok(());
    }
    let other = quorum.other_than(member).and_then(Seat::client).ok_or_else(no_quorum)?;
    quorum.step_down(run, member).await.unwrap_or_else(|error| run.warn(error.0.message));
    let client = other.0.clone().with_patience(master.node.timeouts.etcd_call.0);
    match run.apply_to(&client, Step::Etcd(Change::Remove(member.clone()))).await {
        // A try that timed out may have worked.
        Err(error) if !error.0.message.contains("member not found") => Err(error),
        _ => Ok(()),
    }
}

/// The seat of the node with this name, or with one of these addresses.
pub fn seat_of<'a>(quorum: &'a Quorum, name: &str, addresses: &[IpAddr]) -> Option<&'a Seat> {
    let by_name = quorum.seats.iter().find(|seat| seat.member.label() == name);
    let is_at = |seat: &&Seat| addresses_of(&seat.member).any(|address| addresses.contains(&address));
    by_name.or_else(|| quorum.seats.iter().find(is_at))
}

pub fn addresses_of(member: &Member) -> impl Iterator<Item = IpAddr> {
    member.peer_urls.iter().filter_map(|url| Some(url.split_once("://")?.1.parse::<SocketAddr>().ok()?.ip()))
}

/// Deletes a Node, and at once its pods in `kube-system`, which a replacement of the same name would take for its own.
pub async fn forget_node(run: &Run, api: &Api, name: &DnsName) -> Result<()> {
    run.apply_to(api, Step::NoObject(Locator::node(name))).await?;
    let list = format!("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName%3D{name}");
    let pods = api.list::<Value>(&list).await?;
    let names = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
    let plan: Plan = names.map(|name| Step::NoDeadPod(Locator::system("Pod", name))).collect();
    run.apply_to(api, plan).await.map(drop)
}
