//! etcd's members, which of them answer, and what the cluster can afford to lose.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use kadm_cluster::etcd::{Change, Etcd, Member, Status};
use kadm_components::etcd::{peer_url, url};
use kadm_config::{EtcdVersion, Master, layout::ETCD_CLIENT_PORT};
use kadm_host::Files;

use crate::{Error, Kind, Result, Run, Step, connect, keystore, masters::MasterList};

const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Seat {
    pub member: Member,
    /// None when the member does not answer.
    pub answer: Option<(Etcd, Status)>,
}

impl Seat {
    pub fn is_healthy(&self) -> bool {
        self.answer.as_ref().is_some_and(|(_, status)| status.leader != 0)
    }

    pub fn version(&self) -> Option<EtcdVersion> {
        self.answer.as_ref()?.1.version.parse().ok()
    }

    pub fn client(&self) -> Option<&Etcd> {
        self.answer.as_ref().map(|(client, _)| client)
    }
}

pub struct Quorum {
    pub seats: Vec<Seat>,
}

impl Quorum {
    /// Asks this master's member, those that its disk knows of, and those at `hints`.
    pub async fn survey(files: &Files, master: &Master, hints: &[String]) -> Result<Self> {
        let client = |url: &str| {
            Result::Ok(connect::etcd_at(files, master, url)?.with_deadline(kadm_host::load::stretched(DEADLINE)))
        };
        let ask = async |url: String| {
            let etcd = client(&url)?;
            Result::Ok(tokio::try_join!(etcd.status(), etcd.members())?)
        };
        let urls = known_urls(files, master).into_iter().chain(hints.iter().cloned());
        let mut answers: FuturesUnordered<_> = urls.map(ask).collect();
        let mut members = Err(Error::input("no member of etcd is known"));
        while let Some(answer) = answers.next().await {
            // A member that has no leader may be cut off, and its list old.
            let is_current = answer.as_ref().is_ok_and(|(status, _)| status.leader != 0);
            members = answer.map(|(_, members)| members).or_else(|error| members.map_err(|_| error));
            if is_current {
                break;
            }
        }
        let seat = async |member: Member| {
            let answer = async {
                let etcd = client(member.client_urls.first()?).ok()?;
                // Another machine may have taken a dead member's address.
                let status = etcd.status().await.ok().filter(|status| status.header.member_id == member.id)?;
                Some((etcd, status))
            };
            Seat { answer: answer.await, member }
        };
        let mut seats = join_all(members?.into_iter().map(seat)).await;
        seats.sort_by(|a, b| a.member.label().cmp(b.member.label()));
        Ok(Self { seats })
    }

    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.member.is_learner)
    }

    pub fn own(&self, master: &Master) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.member.peer_urls.contains(&peer_url(master)))
    }

    pub fn leader(&self) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.answer.as_ref().is_some_and(|(_, status)| status.leader == seat.member.id))
    }

    /// A healthy voter other than `member`.
    pub fn other_than(&self, member: &Member) -> Option<&Seat> {
        self.voters().find(|seat| seat.member.id != member.id && seat.is_healthy())
    }

    /// How many more members may fail. None when too many have.
    pub fn tolerance(&self) -> Option<usize> {
        tolerance(self.voters().map(Seat::is_healthy))
    }

    /// The same, once `member` has been removed.
    pub fn tolerance_without(&self, member: &Member) -> Option<usize> {
        tolerance(self.voters().filter(|seat| seat.member.id != member.id).map(Seat::is_healthy))
    }

    pub async fn ask_leader(&self, run: &Run, change: Change) -> Result<()> {
        let leader =
            self.leader().and_then(Seat::client).ok_or_else(|| Error::new(Kind::Cluster, "etcd has no leader"))?;
        run.apply(Step::Etcd(leader.clone().with_deadline(3 * DEADLINE), change)).await.map(drop)
    }

    /// Lets another member lead, if this one does, so that pausing it costs no election.
    pub async fn step_down(&self, run: &Run, member: &Member) -> Result<()> {
        match self.other_than(member).filter(|_| self.leader().is_some_and(|leader| leader.member.id == member.id)) {
            Some(next) => self.ask_leader(run, Change::Lead(next.member.clone())).await,
            None => Ok(()),
        }
    }

    /// The voters that do not answer, for a message.
    pub fn silent(&self) -> Vec<&str> {
        self.voters().filter(|seat| seat.answer.is_none()).map(|seat| seat.member.label()).collect()
    }
}

fn tolerance(voters: impl Iterator<Item = bool>) -> Option<usize> {
    let (all, healthy) = voters.fold((0, 0_usize), |(all, healthy), is| (all + 1, healthy + usize::from(is)));
    healthy.checked_sub(all / 2 + 1)
}

/// The client URLs of this master's member, and of the others that its disk names.
pub fn known_urls(files: &Files, master: &Master) -> std::collections::BTreeSet<String> {
    if let Some(external) = &master.cluster.config.etcd.external {
        return external.endpoints.iter().cloned().collect();
    }
    let mut known = MasterList::load(files).unwrap_or_default().masters;
    if known.is_empty() {
        let peers = keystore::situation(files, master).etcd_peers;
        known.extend(peers.iter().filter_map(|peer| peer.split_once("://")?.1.parse::<SocketAddr>().ok()));
    }
    let listed =
        master.cluster.config.api_server.extra_args.get("etcd-servers").into_iter().flat_map(|urls| urls.split(','));
    let urls = known.iter().chain([&master.api]).map(|address| url(address.ip(), ETCD_CLIENT_PORT));
    urls.chain(listed.map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use super::tolerance;

    #[test]
    fn a_majority_of_all_voters_must_be_healthy() {
        let of = |healthy: usize, dead: usize| tolerance((0..healthy + dead).map(|index| index < healthy));
        assert_eq!([of(1, 0), of(2, 0), of(3, 0), of(4, 0), of(5, 0)], [0, 0, 1, 1, 2].map(Some));
        assert_eq!([of(2, 1), of(3, 1), of(4, 1), of(3, 2)], [0, 0, 1, 0].map(Some));
        assert_eq!([of(0, 0), of(0, 1), of(1, 1), of(1, 2), of(2, 2)], [None; 5]);
    }
}
