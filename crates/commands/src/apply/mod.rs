//! `apply`: show what differs, ask, and change only that.

mod refusals;
#[cfg(test)]
mod tests;
mod wanted;

use kadm_config::{documents::NodeLabels, inventory::Machine, layout};
use kadm_plan::{Event, Locator, Metadata, Result, nodes::Node};
use kadm_state::{NodeSpec, Origin, Phase};
use serde::Serialize;

use crate::{
    Session,
    inventory::{self, Located},
    subject::Subject,
};

#[derive(Serialize)]
pub struct Applied {
    pub changed: bool,
    /// The nodes that still need the change.
    pub pending: Vec<String>,
}

pub async fn run(session: &mut Session, is_agreed: bool) -> Result<Applied> {
    let located = Located::read(session).await?;
    let documents = session.load(
        &session.input(located.as_ref().map(|it| &it.inventory), &[])?,
        located.as_ref(),
        &wanted::KINDS,
    )?;
    session.lock()?;
    let subject = Subject::find(session).await?;
    let (run, new) = (&subject.run, wanted::record(session, &documents, &subject).await?);
    run.ask(|seen| refusals::check_objects(seen, &subject.existing, &new)).await?;
    let mut spec = NodeSpec::new(new, Origin::Existing(subject.existing.clone().into()), Phase::APPLY);
    // A node that has run the service may have had it deleted on purpose.
    let own = run.ask(|seen| seen.get::<Node>(&Locator::node(&spec.node().name))).await?;
    if own.is_some_and(|it| it.label(layout::DISCOVERY_LABEL).is_none()) {
        spec.phases.push(Phase::DiscoveryService.into());
    }
    if let Some(Located { inventory, .. }) = located.as_ref().filter(|_| spec.control_plane().is_some()) {
        let own = |machine: &Machine| NodeLabels { labels: machine.labels.clone(), nodes: vec![machine.name.clone()] };
        (spec.labels, spec.assets) = (inventory.machines.iter().map(own).collect(), inventory::addons(inventory)?);
    }
    let preview = run.preview(&spec).await?;
    run.emit(Event::Difference { text: preview.text });
    if preview.is_change {
        run.confirm(is_agreed, "yes", "Make these changes?")?;
        run.enter("apply");
    }
    run.commit(&spec).await?;
    Ok(Applied { changed: preview.is_change, pending: subject.pending().await? })
}
