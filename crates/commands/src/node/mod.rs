//! `node remove`.

mod living;

use std::{net::SocketAddr, time::Duration};

use kadm_clients::connect;
use kadm_config::{ControlPlane, DnsName, GoDuration, layout};
use kadm_etcd::membership;
use kadm_plan::{
    Error, Locator, Metadata, Observed, Plan, Progress, Result, Wait,
    etcd::Quorum,
    network::REFUSED,
    nodes::{self, Node},
    plan,
};
use kadm_reconcile::{Machine, relist};
use kadm_state::{departure, identity};
use serde_json::Value;

use crate::{Session, this};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);
/// systemd starts a kubelet again 10 s after it has ended.
const KUBELET_RESTART: Duration = Duration::from_secs(15);

enum Found {
    Nothing,
    /// With the id of its etcd member.
    Alive(Box<Node>, Option<u64>),
    /// With the plan that removes what is left of it, and the wait for a kubelet that may be between two starts.
    Dead(Plan, Option<Box<Wait>>),
}

pub async fn remove(
    session: &mut Session,
    name: &str,
    is_agreed: bool,
    drain_timeout: Option<GoDuration>,
) -> Result<()> {
    session.lock()?;
    let record = this::control_plane(session).await?;
    let run = session.with_api(connect::local(session.files(), &record.control_plane, layout::ADMIN_CONF)?);
    let (run, control_plane) = (run.on(run.machine.as_node(&record.clone().into_record(true))), &record.control_plane);
    let look = async || run.ask(|seen| find(seen, control_plane, name)).await;
    let mut found = look().await?;
    if let Found::Dead(_, Some(restart)) = found {
        run.apply(*restart).await?;
        found = look().await?;
    }
    let removal = match found {
        Found::Dead(removal, _) => removal,
        Found::Alive(node, member) => {
            let question = format!(
                "{name} is alive. This evicts its pods, ends those without a controller, and resets the machine. Go on?"
            );
            run.confirm(is_agreed, "yes", &question)?;
            living::retire(&run, control_plane, &node, member, drain_timeout.map_or(DRAIN_TIMEOUT, |it| it.0)).await?;
            let rest = |seen: &Observed| {
                Ok(if let Found::Dead(removal, _) = find(seen, control_plane, name)? {
                    removal
                } else {
                    Plan::default()
                })
            };
            run.ask(rest).await?
        }
        Found::Nothing => {
            // An earlier removal may have stopped before this.
            run.apply(relist(control_plane, Vec::new())).await?;
            return Err(Error::input(format!("neither the cluster nor etcd has a node named {name}"))
                .remedy("see `kadm status`"));
        }
    };
    run.enter("remove");
    run.apply(removal).await.map(drop)
}

/// Where the kubelet of a Ready node listens. A Node stays Ready for most of a minute after its machine has died.
fn kubelet(node: &Node) -> Option<SocketAddr> {
    nodes::kubelet_address(node).filter(|_| nodes::readiness(node) == Some(true))
}

fn refuses(seen: &Observed, kubelet: SocketAddr) -> bool {
    seen.reach(kubelet).is_err_and(|error| error.0.message == REFUSED)
}

/// A kubelet that is between two starts refuses connections, like one that has stopped for good.
fn restart(seen: &Observed, node: &Node) -> Option<Wait> {
    let address = kubelet(node).filter(|it| !departure::was_reset(node) && refuses(seen, *it))?;
    let until = move |seen: &Observed| {
        Ok(Progress::when(seen.waited >= KUBELET_RESTART || !refuses(seen, address), "it refuses connections"))
    };
    Some(Wait::new(format!("the kubelet of {}, which may start again", node.name()), 2 * KUBELET_RESTART, until))
}

fn find(seen: &Observed, control_plane: &ControlPlane, given: &str) -> Result<Found> {
    // A learner that never started has no name, and goes by its URL.
    let (name, quorum) = (
        given.parse::<DnsName>().ok(),
        control_plane.cluster.local_etcd().map_or_else(|| Ok(Quorum::default()), |_| seen.quorum([]))?,
    );
    if !quorum.seats.is_empty() && quorum.tolerance().is_none() {
        return Err(membership::no_quorum());
    }
    let node = name.as_ref().map_or(Ok(None), |name| seen.get::<Node>(&Locator::node(name)))?;
    // A kubelet can report any address, so a worker's must not pick a control-plane node.
    let has_role =
        |node: &&Node| [layout::CONTROL_PLANE_LABEL, layout::ETCD_LABEL].iter().any(|it| node.label(it).is_some());
    let mut gone: Vec<_> = node.iter().filter(has_role).flat_map(nodes::internal_addresses).collect();
    let seat = membership::seat_of(&quorum, name.as_ref().map_or(given, DnsName::as_str), &gone);
    gone.extend(seat.iter().flat_map(|seat| seat.member.addresses()));
    let answers = node.as_ref().and_then(kubelet).is_some_and(|address| {
        // A firewall may hide a kubelet that works.
        seen.reach(address).is_ok() || !refuses(seen, address) && seen.echo(address.ip()).is_ok_and(|it| it.is_some())
    });
    if answers
        || seat.is_some_and(|seat| seat.status.is_some() && !seat.member.is_learner)
        || name.as_ref() == Some(&control_plane.node.name)
    {
        let unknown =
            || Error::input(format!("{given} is alive")).remedy("run `kadm reset` on it, or turn it off first");
        let node = node.filter(|it| !departure::was_reset(it)).ok_or_else(unknown)?;
        living::check(seen, control_plane, &node, &quorum, seat)?;
        return Ok(Found::Alive(node.into(), seat.map(|it| it.member.id)));
    }
    let member = seat.map(|seat| membership::remove(&quorum, &seat.member)).transpose()?;
    let identity = name.as_ref().map_or(Ok(None), |name| seen.get::<Value>(&identity::locator(name.as_str())))?;
    let forgotten = name.map(|name| kadm_discovery::node::forget(&name).then(relist(control_plane, gone)));
    Ok(if node.is_some() || seat.is_some() || identity.is_some() {
        Found::Dead(plan![member, forgotten], node.and_then(|it| restart(seen, &it)).map(Box::new))
    } else {
        Found::Nothing
    })
}
