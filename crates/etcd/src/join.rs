//! A node's way into etcd: as a learner first, and with a vote once it has caught up.

use std::time::Duration;

use kadm_components::{etcd::peer_url, static_pod};
use kadm_config::{Component, ControlPlane};
use kadm_plan::{
    Disk, Error, Fallback, Kind, Observed, Plan, Progress, Result, Step, Wait,
    cause::FailureDetector,
    cri::Hosting,
    etcd::{Change, Quorum, Seat},
    plan,
    systemd::{KUBELET, Verb},
};
use kadm_state::{Join, NodeSpec, manifest, static_pods};

use crate::membership::{discard, to_leader};

/// A member that is silent for this long is not merely busy.
const SILENCE: Duration = Duration::from_secs(8);

fn data(control_plane: &ControlPlane) -> String {
    control_plane.cluster.local_etcd().map(|etcd| etcd.data_dir.child("member")).unwrap_or_default()
}

fn joiner(spec: &NodeSpec) -> Option<(ControlPlane, Vec<String>)> {
    Some((spec.member().filter(|it| it.own_etcd().is_some())?, spec.join()?.etcd_urls.clone()))
}

/// Refuses what etcd would refuse, or what would leave it worse off.
pub fn check(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some((control_plane, urls)) = joiner(spec) else { return Ok(Plan::default()) };
    let until = move |seen: &Observed| {
        let quorum = seen
            .quorum(urls.clone())
            .map_err(|error| error.remedy("open TCP ports 2379 and 2380 between the control-plane nodes"));
        match quorum.and_then(|quorum| obstacle(&control_plane, &quorum, seen.exists(data(&control_plane)))) {
            Err(error) if error.0.kind == Kind::Input || seen.waited > SILENCE => Err(error),
            outcome => Ok(Progress::of(outcome)),
        }
    };
    until(seen)?;
    Ok(Wait::new("etcd's members", 8 * SILENCE, until).into())
}

fn obstacle(control_plane: &ControlPlane, quorum: &Quorum, has_data: bool) -> Result<()> {
    let own = quorum.own(control_plane);
    let remove = |name: &str| format!("run `kadm node remove {name}` on a living control-plane node, then join again");
    let is_forerunner = |seat: &&Seat| match own {
        Some(own) if own.member.id == seat.member.id => !has_data && !own.member.is_learner,
        _ => seat.member.name == control_plane.node.name.as_str(),
    };
    if let Some(name) = quorum.seats.iter().find(is_forerunner).map(|seat| seat.member.label()) {
        return Err(Error::input(format!("etcd still has a member, {name}, with this machine's name or address"))
            .remedy(remove(name)));
    }
    match (own, quorum.silent().first()) {
        (None, _) if has_data => {
            Err(Error::input(format!("{} holds data, but etcd has no such member", data(control_plane)))
                .remedy("run `kadm reset`, then join again"))
        }
        (None, Some(silent)) => {
            Err(Error::new(Kind::Cluster, format!("etcd takes no new member while {silent} does not answer"))
                .remedy(format!("bring it back; or, if it is gone for good, {}", remove(silent))))
        }
        _ => Ok(()),
    }
}

/// A wait on the members. A survey that fails is only in the way.
fn wait(
    subject: &str,
    control_plane: &ControlPlane,
    urls: &[String],
    until: impl Fn(&ControlPlane, &Quorum, &Observed) -> Result<Progress> + Send + Sync + 'static,
) -> Wait {
    let (limit, control_plane, urls) = (control_plane.node.timeouts.etcd_call.0, control_plane.clone(), urls.to_vec());
    let until = move |seen: &Observed| match seen.quorum(urls.clone()) {
        Ok(quorum) => until(&control_plane, &quorum, seen),
        Err(error) => Ok(Progress::Pending(error.0.message)),
    };
    Wait::new(subject, limit, until).acting()
}

fn ask(quorum: &Quorum, change: Change) -> Progress {
    to_leader(quorum, change).map_or_else(|error| Progress::Pending(error.0.message), |step| Progress::Try(step.into()))
}

/// Makes this node a learner, unless it is a member, and writes its manifest.
pub(crate) fn enrol(control_plane: &ControlPlane, join: &Join, seen: &Observed) -> Result<Plan> {
    // etcd takes one learner at a time, so control-plane nodes that join together take turns here.
    let place = wait("a place in etcd", control_plane, &join.etcd_urls, |control_plane, quorum, seen| {
        Ok(match (quorum.own(control_plane), quorum.seats.iter().find(|seat| seat.member.is_learner)) {
            // A learner that has run and lost its data would crash at the leader's first message.
            (Some(Seat { member, .. }), _)
                if member.is_learner && !member.name.is_empty() && !seen.exists(data(control_plane)) =>
            {
                ask(quorum, Change::Remove(member.clone()))
            }
            (Some(_), _) => Progress::Done,
            (None, Some(other)) => {
                let other = other.member.label();
                Progress::Pending(format!(
                    "{other} is joining; if that join was given up, run `kadm node remove {other}` on a control-plane node"
                ))
            }
            (None, None) => ask(quorum, Change::AddLearner(peer_url(control_plane))),
        })
    });
    static_pods::configured(seen, control_plane, Component::Etcd)?;
    let (own, urls) = (control_plane.clone(), join.etcd_urls.clone());
    let manifest = Step::later(move |seen| {
        // Restarting a member that votes would cost a cluster of two its quorum.
        if seen.exists(data(&own)) && manifest::of(seen, Component::Etcd)?.is_some() {
            return Ok(Plan::default());
        }
        let (url, mut situation) = (peer_url(&own), static_pods::situation(seen, &own)?);
        let members = seen
            .quorum(urls.clone())?
            .seats
            .into_iter()
            .map(|seat| seat.member)
            .filter(|it| !it.peer_urls.contains(&url));
        let others = members.flat_map(|it| it.peer_urls.into_iter().map(move |url| format!("{}={url}", it.name)));
        situation.etcd_peers = [format!("{}={url}", own.node.name)].into_iter().chain(others).collect();
        static_pods::plan(seen, &own, &[static_pod(&own, Component::Etcd, &situation)?])
    });
    Ok(plan![Step::OnFailure(withdrawal(control_plane.clone(), join.etcd_urls.clone())), place, manifest])
}

/// Gives the learner's place up after a failure, so that it blocks no other control-plane node. A voter stays.
fn withdrawal(control_plane: ControlPlane, urls: Vec<String>) -> Fallback {
    let withdraw = Step::later(move |seen| {
        let quorum = seen.quorum(urls.clone())?;
        let Some(own) = quorum.own(&control_plane).filter(|own| own.member.is_learner) else {
            return Ok(Plan::default());
        };
        Ok(plan![
            to_leader(&quorum, Change::Remove(own.member.clone()))?,
            Step::Service(Verb::Stop, KUBELET),
            discard(&control_plane, seen)
        ])
    });
    Fallback {
        plan: Step::Optional(Some("this node may still be a learner in etcd: "), withdraw.into()).into(),
        ..Fallback::default()
    }
}

/// Waits until the learner has caught up, which etcd itself judges, and gives it its vote.
pub fn promote(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some((control_plane, urls)) = joiner(spec) else { return Ok(Plan::default()) };
    let (since, kubelet) = (seen.changed(Component::Etcd.manifest_path()), seen.unit(KUBELET)?);
    let pod = manifest::of(seen, Component::Etcd)?;
    let detector =
        FailureDetector::new(since.max(kubelet.started).unwrap_or(seen.now), Hosting::Static, pod.as_slice());
    let vote = wait("this etcd member to catch up", &control_plane, &urls, |control_plane, quorum, _| {
        match quorum.own(control_plane) {
            None => Err(Error::new(Kind::Cluster, "this node's etcd member was removed while it joined")),
            // A new cluster's log is so short that etcd would promote a learner that has never run.
            Some(own) if !own.is_healthy() => {
                Ok(Progress::Pending("it has no leader; open TCP port 2380 between the control-plane nodes".into()))
            }
            Some(own) if own.member.is_learner => Ok(ask(quorum, Change::Promote(own.member.clone()))),
            Some(_) => Ok(Progress::Done),
        }
    });
    let outcome = Some("this machine votes in etcd now: keep it on, and run the same command again or `kadm reset`");
    let start = Step::start(seen, KUBELET)?;
    Ok(plan![start, vote.guarded(&detector), Step::OnFailure(Fallback { outcome, ..Fallback::default() })])
}
