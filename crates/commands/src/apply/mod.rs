//! `apply`: show what differs, ask, and change only that.

mod addresses;
mod others;
mod refusals;
#[cfg(test)]
mod tests;
pub(crate) mod turn;
mod wanted;

use std::time::Duration;

use kadm_config::{
    Documents,
    protections::{Kubelets, Protections},
};
use kadm_discovery::{protections, rollout::apply::Outgoing};
use kadm_plan::{Error, Event, Kind, Observed, Progress, Result, Step, Wait};
use kadm_state::NodeSpec;
use serde::Serialize;

use crate::{Session, inventory::Located, subject::Subject};

const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub changed: bool,
    /// The nodes that still need the change.
    pub pending: Vec<String>,
    /// Those of them that are off, and take it when they return.
    pub catching_up: Vec<String>,
    /// The protections that the cluster does not have yet.
    pub lacks: Vec<String>,
}

pub async fn run(session: &mut Session, is_agreed: bool) -> Result<Applied> {
    let located = Located::read(session).await?;
    let documents = session.load(
        &session.input(located.as_ref().map(|it| &it.inventory), &[])?,
        located.as_ref(),
        &wanted::KINDS,
    )?;
    session.lock()?;
    if !addresses::move_first(session, &documents, is_agreed).await? {
        return in_stages(session, &documents, located.as_ref(), is_agreed).await;
    }
    // Only the node that has moved has an API to ask.
    let run = session.run.clone();
    let rest = run.afterwards(async || in_stages(session, &documents, located.as_ref(), is_agreed).await).await?;
    Ok(Applied { changed: true, ..rest.unwrap_or_default() })
}

/// A cluster gets a protection that it lacks in stages, as far as its other nodes allow, and so a new endpoint.
async fn in_stages(
    session: &mut Session,
    documents: &Documents,
    located: Option<&Located>,
    is_agreed: bool,
) -> Result<Applied> {
    let (mut changed, mut reached, mut has_added_name) = (false, None, false);
    loop {
        session.lock()?;
        let subject = Subject::find(session).await?;
        let given = turn::missed(session, &subject).await?;
        let mut new = wanted::record(session, documents, &subject, &given).await?;
        let own = new.control_plane().map(|it| it.control_plane.clone()).filter(|_| !session.is_kubeadm());
        if let Some(own) = &own {
            await_kubelets(&subject).await?;
            subject.run.ask(|seen| protections::next(seen, &subject.existing, own)).await?.add_to(new.cluster_mut());
        }
        let is_staged = addresses::stage(&subject, &mut new, &mut has_added_name).await?;
        let stage = Some((Protections::of(new.cluster()), is_staged));
        if std::mem::replace(&mut reached, stage) != stage {
            let spec = wanted::spec(&subject, new, &given, located).await?;
            changed |= change(session, &subject, &spec, located, is_agreed).await?;
            if is_staged || (own.is_some() && stage != Some((Protections::ALL, false))) {
                continue;
            }
        }
        if is_staged {
            subject.run.require(false, || {
                Err(Error::new(
                    Kind::Cluster,
                    "an API server still lacks the new endpoint's name, so no node was sent there",
                )
                .remedy("run `kadm apply` on the control-plane nodes that `kadm status` names, and then this again"))
            })?;
            subject.run.note("once every API server has the new endpoint's name, the nodes would be sent there");
        }
        let lacks = subject
            .run
            .ask(|seen| own.iter().map(|it| protections::lacking(seen, it)).collect::<Result<Vec<_>>>())
            .await?
            .concat();
        let pending = subject.pending().await?;
        let catching_up = if pending.is_empty() { Vec::new() } else { subject.run.ask(others::catching_up).await? };
        return Ok(Applied { changed, pending, catching_up, lacks });
    }
}

/// Kubelets that have just taken the change need a moment for their certificates.
async fn await_kubelets(subject: &Subject) -> Result<()> {
    if Protections::of(&subject.existing.stored).kubelets == Kubelets::Signed && subject.pending().await?.is_empty() {
        let are_signed =
            |seen: &Observed| Ok(Progress::when(protections::kubelets::unverifiable(seen)?.is_empty(), ""));
        subject.run.apply(Step::attempt(Wait::new("the kubelets' certificates", KUBELET_TIMEOUT, are_signed))).await?;
    }
    Ok(())
}

/// Makes the change here, and from a control-plane node then on the others.
async fn change(
    session: &mut Session,
    subject: &Subject,
    spec: &NodeSpec,
    located: Option<&Located>,
    is_agreed: bool,
) -> Result<bool> {
    let (run, inventory) = (&subject.run, located.map(|it| it.inventory.node_settings()));
    let preview = run.preview(spec).await?;
    let outgoing = run.with_credentials(spec).await?.ask(|seen| Outgoing::of(spec, seen, inventory.clone())).await?;
    let is_change = preview.is_change || outgoing.as_ref().is_some_and(Outgoing::is_change);
    run.emit(Event::Difference { text: preview.text + &outgoing.as_ref().map(Outgoing::shown).unwrap_or_default() });
    let others = spec.control_plane().zip(outgoing);
    if is_change {
        run.ask(|seen| others.iter().try_for_each(|(own, _)| others::check_way(seen, own))).await?;
        run.confirm(is_agreed, "yes", "Make these changes?")?;
        if let Some((own, outgoing)) = &others {
            others::make_way(session, own, false).await?;
            others::send_new_files(session, own, outgoing).await?;
        }
        run.enter("apply");
    }
    run.commit(spec).await?;
    match &others {
        Some((own, outgoing)) => Ok(others::send(session, own, outgoing).await? || preview.is_change),
        None => Ok(preview.is_change),
    }
}
