//! The image that an etcd member gets: the configuration's, if the members that run allow it.

use kadm_components::{
    Pod,
    etcd::upgrade::{Members, Obstacle},
    images,
};
use kadm_config::{Cluster, ControlPlane, EtcdVersion, ImageTag};
use kadm_plan::{Error, Observed, Plan, Result, Step, etcd::Quorum};

fn pin(cluster: &mut Cluster, tag: ImageTag) {
    if let Some(etcd) = &mut cluster.config.etcd.local {
        etcd.image_tag = Some(tag);
    }
}

fn is_users_choice(cluster: &Cluster) -> bool {
    cluster.local_etcd().is_some_and(|etcd| etcd.image_tag.is_some())
}

/// Gives `old` the tag of the member's pod `before` the change, and `new` the one that it is to run. Unless
/// `follows_release`, a member stays where it is while the configuration names the same image. It gives its remarks.
pub fn choose(
    seen: &Observed,
    before: &Pod,
    old: &mut ControlPlane,
    new: &mut ControlPlane,
    follows_release: bool,
) -> Result<Plan> {
    let [named, wanted] = [&old.cluster, &new.cluster].map(|it| images::etcd_tag(it).to_owned());
    let written = ImageTag::of_image(before.image());
    if written.as_ref().is_some_and(|tag| tag.as_str() == wanted) {
        return Ok(Plan::default());
    }
    let present =
        written.filter(|tag| tag.as_str().parse::<EtcdVersion>().is_ok()).map_or_else(|| named.parse(), Ok)?;
    pin(&mut old.cluster, present.clone());
    if named == wanted && (!follows_release || is_users_choice(&new.cluster)) {
        pin(&mut new.cluster, present);
        return Ok(Plan::default());
    }
    let quorum = seen.quorum([]).unwrap_or_default();
    let own = quorum.own(old);
    let running = own.and_then(|seat| seat.version()).or(EtcdVersion::of_image(before.image()));
    let (Ok(to), Some(running)) = (wanted.parse::<EtcdVersion>(), running) else { return Ok(Plan::default()) };
    let others = quorum.seats.iter().filter(|seat| own.is_none_or(|own| own.member.id != seat.member.id));
    let others = others.map(|seat| (seat.member.label().into(), seat.version())).collect();
    let members = Members { own: running, others, serves_v2: before.flag("enable-v2") == Some("true") };
    let obstacle = members.obstacle(to);
    if is_users_choice(&new.cluster) {
        let refusal =
            |Obstacle { reason, remedy }| Error::input(format!("etcd cannot move to {to}: {reason}")).remedy(remedy);
        return obstacle.map(refusal).map_or(Ok(Plan::default()), Err);
    }
    // A run that was killed may have left the member at a step on the way.
    let present = if EtcdVersion::of_image(before.image()).is_some_and(|it| it < running) {
        running.image_tag()
    } else {
        present
    };
    let tag = members.furthest(to).map_or(Ok(present), str::parse)?;
    let remark = match obstacle {
        _ if running > to => {
            Some(Step::Note(format!("etcd stays at {running}, which is newer than this release's {to}")))
        }
        Some(Obstacle { reason, remedy }) => Some(Step::Warning(format!(
            "etcd is left at {tag}, short of this release's {to}: {reason}; {remedy}. \
             Once the configuration names no tag, `kadm upgrade node` takes it further"
        ))),
        None => None,
    };
    pin(&mut new.cluster, tag);
    Ok(remark.into())
}

/// Whether this node's member serves, with another version than `pod` names.
pub fn serves_as_other(seen: &Observed, control_plane: &ControlPlane, pod: &Pod) -> bool {
    let version = |quorum: Quorum| quorum.own(control_plane).filter(|seat| seat.is_healthy())?.version();
    seen.quorum([]).ok().and_then(version).is_some_and(|running| Some(running) != EtcdVersion::of_image(pod.image()))
}

/// Gives a member that is about to join the others' minor release, where the release's own etcd is of another.
pub fn follow_members(cluster: &mut Cluster, others: &Quorum) {
    let own = images::etcd_tag(cluster).parse::<EtcdVersion>();
    if let Some(oldest) = others.seats.iter().filter_map(|seat| seat.version()).min()
        && !is_users_choice(cluster)
        && own.is_ok_and(|own| own.minor != oldest.minor)
    {
        pin(cluster, oldest.image_tag());
    }
}
