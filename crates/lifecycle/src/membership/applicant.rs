//! A master's way into etcd.

use std::time::Duration;

use kadm_cluster::etcd::Change;
use kadm_components::etcd::peer_url;
use kadm_config::Master;
use kadm_engine::{
    Error, Kind, Progress, Result, Run, Step,
    cause::Lookout,
    quorum::{Quorum, Seat},
};
use kadm_host::{
    Files,
    systemd::{KUBELET, Verb},
};

use super::{PAUSE, ask_leader, discard};

/// A member that is silent for this long is not merely busy.
const SILENCE: Duration = Duration::from_secs(8);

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
            self.survey(&run.files).await?.ask_leader(run, Change::AddLearner(own_url.clone())).await?;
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
