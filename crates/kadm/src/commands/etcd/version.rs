//! The image that an etcd member gets: the configuration's, if the members that run allow it.

use kadm_components::{
    etcd::upgrade::{Members, Obstacle},
    images,
};
use kadm_config::{Cluster, Component, EtcdVersion, ImageTag, Master};
use kadm_engine::{Error, Result, Run, etcd_data, manifest, quorum::Quorum};
use kadm_host::Files;

fn pin(cluster: &mut Cluster, tag: ImageTag) {
    if let Some(etcd) = &mut cluster.config.etcd.local {
        etcd.image_tag = Some(tag);
    }
}

fn is_users_choice(cluster: &Cluster) -> bool {
    cluster.local_etcd().is_some_and(|etcd| etcd.image_tag.is_some())
}

/// Gives `old` the tag that this node's member runs, and `new` the one that it is to run. Unless `follows_release`,
/// a member stays where it is while the configuration names the same image as before.
pub async fn choose(run: &Run, old: &mut Master, new: &mut Master, follows_release: bool) -> Result<()> {
    let Some(live) = manifest::of(&run.files, Component::Etcd)? else { return Ok(()) };
    let [before, wanted] = [&old.cluster, &new.cluster].map(|it| images::etcd_tag(it).to_owned());
    let written = ImageTag::of_image(live.image());
    // A run that was killed may have written the new image, which is then still to be judged.
    if written.as_ref().is_some_and(|tag| tag.as_str() == wanted) {
        return Ok(());
    }
    let has_copy = etcd_data::folder(&live).is_some_and(|folder| run.files.exists(etcd_data::copy_in(&folder)));
    if let Some(step) =
        written.clone().filter(|tag| has_copy && tag.as_str() != before && !is_users_choice(&new.cluster))
    {
        pin(&mut new.cluster, step);
        return Ok(());
    }
    let present =
        written.filter(|tag| tag.as_str().parse::<EtcdVersion>().is_ok()).map_or_else(|| before.parse(), Ok)?;
    pin(&mut old.cluster, present.clone());
    if before == wanted && (!follows_release || is_users_choice(&new.cluster)) {
        pin(&mut new.cluster, present);
        return Ok(());
    }
    let Ok(to) = wanted.parse::<EtcdVersion>() else { return Ok(()) };
    let quorum = Quorum::survey(&run.files, old, &[]).await.ok();
    let own = quorum.as_ref().and_then(|quorum| quorum.own(old));
    let Some(running) = own.and_then(|seat| seat.version()).or(EtcdVersion::of_image(live.image())) else {
        return Ok(());
    };
    let others =
        quorum.iter().flat_map(|it| &it.seats).filter(|seat| own.is_none_or(|own| own.member.id != seat.member.id));
    let members = Members {
        own: running,
        others: others.map(|seat| (seat.member.label().into(), seat.version())).collect(),
        serves_v2: live.flag("enable-v2") == Some("true"),
    };
    let obstacle = members.obstacle(to);
    if is_users_choice(&new.cluster) {
        let refusal =
            |Obstacle { reason, remedy }| Error::input(format!("etcd cannot move to {to}: {reason}")).remedy(remedy);
        return obstacle.map(refusal).map_or(Ok(()), Err);
    }
    let tag = members.furthest(to).map_or(Ok(present), str::parse)?;
    match obstacle {
        _ if running > to => run.note(format!("etcd stays at {running}, which is newer than this release's {to}")),
        Some(Obstacle { reason, remedy }) => run.warn(format!(
            "etcd is left at {tag}, short of this release's {to}: {reason}; {remedy}. \
             Once the configuration names no tag, `kadm upgrade node` takes it further"
        )),
        None => {}
    }
    pin(&mut new.cluster, tag);
    Ok(())
}

/// Gives a member that is about to join the others' minor release, where the release's own etcd is of another.
pub async fn follow_members(files: &Files, master: &mut Master, urls: &[String]) {
    if master.own_etcd().is_none() || is_users_choice(&master.cluster) {
        return;
    }
    // If none answers, the check of etcd says so.
    let seats = Quorum::survey(files, master, urls).await.map(|quorum| quorum.seats).unwrap_or_default();
    let own = images::etcd_tag(&master.cluster).parse::<EtcdVersion>();
    if let Some(oldest) = seats.iter().filter_map(|seat| seat.version()).min()
        && own.is_ok_and(|own| own.minor != oldest.minor)
    {
        pin(&mut master.cluster, oldest.image_tag());
    }
}
