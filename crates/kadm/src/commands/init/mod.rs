//! `init`, whole or in part: gather, validate, then change.

mod work;

use kadm_config::{
    Component, Kind,
    documents::{BootstrapToken, InitConfiguration},
    layout,
};
use kadm_engine::{
    Error, Result,
    record::{MasterRecord, Record, Role},
};
pub use work::Init;

use super::assets::Assets;
use crate::{
    cli::Persona,
    phases::{self, Phase, Step, Work},
    session::Session,
    settings::{self, VersionNeed},
};

pub enum Selection {
    Whole,
    /// One of kadm's phases. Like the whole, it holds a finished node to its configuration.
    Phase(Phase),
    /// Some of kubeadm's steps. Automation uses these to change a node, so they do as they are told.
    Steps(Vec<Step>),
}

pub async fn run(session: &mut Session, selection: Selection) -> Result<()> {
    check_inventory(session)?;
    let documents = settings::load(session, &settings::input(session, &Kind::FOR_INIT)?, &Kind::FOR_INIT)?;
    let mut steps = match &selection {
        Selection::Whole => phases::all_but(phases::INIT, &documents.init.skip_phases)?,
        Selection::Phase(phase) => {
            let all = phases::all_but(phases::INIT, &documents.init.skip_phases)?;
            all.into_iter().filter(|step| step.phase == *phase).collect()
        }
        Selection::Steps(steps) => steps.clone(),
    };
    let only_files =
        steps.iter().all(|step| matches!(step.work, Work::Certificates | Work::Kubeconfigs | Work::Manifests));
    if only_files || session.args.is_on("print-manifest") { session.lock_if_root() } else { session.lock() }?;

    let converges = !matches!(selection, Selection::Steps(_));
    let stored = Record::load(&session.run.files)?;
    if converges && stored.as_ref().is_some_and(|record| record.master().is_none()) {
        return Err(Error::input("this machine is a worker of a cluster").remedy("run `kadm reset` first"));
    }
    let joined = stored.as_ref().and_then(Record::master).is_some_and(|old| old.joined);
    if converges && joined {
        return Err(Error::input("this master has joined its cluster, and `init` is only for the first")
            .remedy("run the same `kadm join` again, or `kadm reset` first"));
    }
    if stored.is_none() && matches!(selection, Selection::Phase(phase) if phase != Phase::Preflight) {
        check_not_kubeadms(session)?;
    }
    let finished = stored.as_ref().is_some_and(|record| record.finished);
    let assets = Assets::read(session)?;
    let old = stored.as_ref().and_then(Record::master).or(assets.record());
    let mut skipped = documents.init.skip_phases.clone();
    if let Some(old) = old.filter(|_| skipped.is_empty() && !settings::is_given(&session.args)) {
        skipped.clone_from(&old.skipped);
        if matches!(selection, Selection::Whole) {
            steps = phases::all_but(phases::INIT, &skipped)?;
        }
    }
    let mut master = match (assets.record(), old) {
        (Some(rendered), _) if !finished => rendered.master.clone(),
        (_, Some(old)) if !settings::is_given(&session.args) => old.master.clone(),
        _ => {
            let needs_version = steps.iter().any(|step| !matches!(step.work, Work::Certificates | Work::Kubeconfigs));
            let need = if needs_version { VersionNeed::Exact } else { VersionNeed::Any };
            settings::master(session, &documents, old.filter(|_| finished).map(|old| &old.master), need).await?
        }
    };
    if let Some(old) = old.filter(|_| finished) {
        master.runs = old.master.runs;
    }
    master.cluster.kadm.self_host &= !session.args.is_on("no-self-host");
    let ignored = &mut master.node.registration.ignore_preflight_errors;
    ignored.extend(session.args.list("ignore-preflight-errors"));
    ignored.sort();
    ignored.dedup();
    let mut record = MasterRecord {
        self_hosted: old.is_some_and(|old| old.self_hosted),
        tokens: tokens(&documents.init, old, finished && converges)?,
        token_ids: old.map(|old| old.token_ids.clone()).unwrap_or_default(),
        lost: old.map(|old| old.lost.clone()).unwrap_or_default(),
        skipped,
        joined,
        master,
    };
    if let Some(old) = old.filter(|_| finished && converges) {
        hold_to(old, &record)?;
        session.run.keep_existing = true;
    }
    // A timeout that the user chose is the time that the user is ready to wait.
    session.run.patient |= documents.gave(Kind::Init, "timeouts.controlPlaneComponentHealthCheck");
    record.master.cluster.kadm.self_host |= record.self_hosted;

    let init = Init::new(session, record, assets, &steps, &documents.init, stored.as_ref(), converges)?;
    init.validate()?;
    let label = |step: &Step| {
        if session.args.persona == Persona::Kubeadm || !converges { step.group() } else { step.phase.name() }
    };
    let (closing, steps): (Vec<Step>, Vec<Step>) = steps.iter().partition(|step| step.work == Work::ShowJoinCommand);
    let steps: Vec<_> = steps.into_iter().filter(|step| init.applies(step)).collect();
    for phase in steps.chunk_by(|a, b| label(a) == label(b)) {
        let work = async {
            for same in phase.chunk_by(|a, b| a.work == b.work) {
                init.perform(same).await?;
            }
            Ok(())
        };
        session.phase(label(&phase[0]), work).await?;
    }
    if matches!(selection, Selection::Whole | Selection::Phase(Phase::Addons)) {
        init.finish().await?;
    }
    init.conclude(!closing.is_empty(), matches!(selection, Selection::Whole)).await
}

fn check_inventory(session: &Session) -> Result<()> {
    let Some(located) = &session.located else { return Ok(()) };
    let (inventory, machine) = (&located.inventory, located.machine());
    crate::inventory::check_version(session, inventory)?;
    if machine.has(kadm_config::inventory::Role::ControlPlane) {
        return Ok(());
    }
    Err(Error::input(format!("{} is no master, and `init` is for the first of those", machine.name))
        .details([crate::inventory::order_in_words(&inventory.order(inventory.first()), 0)])
        .remedy("start the machines in that order"))
}

/// The tokens to create. One that has no value gets the one from the earlier run, so that a second run makes no more.
/// On a finished node it gets none.
fn tokens(init: &InitConfiguration, old: Option<&MasterRecord>, finished: bool) -> Result<Vec<BootstrapToken>> {
    let earlier = old.map(|old| old.tokens.as_slice()).unwrap_or_default();
    let mut tokens = [&init.bootstrap_tokens, earlier]
        .into_iter()
        .find(|tokens| !tokens.is_empty())
        .map_or_else(|| vec![Default::default()], <[_]>::to_vec);
    for (index, wanted) in tokens.iter_mut().enumerate().filter(|(_, wanted)| wanted.token.is_none() && !finished) {
        wanted.token = Some(
            earlier.get(index).and_then(|old| old.token.clone()).map_or_else(kadm_discovery::tokens::generate, Ok)?,
        );
    }
    Ok(tokens)
}

/// A phase run alone has no preflight to keep it from writing defaults over a master that kubeadm built.
fn check_not_kubeadms(session: &Session) -> Result<()> {
    let files = &session.run.files;
    if files.exists(Component::ApiServer.manifest_path()) && files.exists(layout::KUBELET_CONFIG) {
        return Err(Error::input("this machine is a master that kadm did not build")
            .remedy("adopt it with `kadm phase selfhost`, or change one part of it with `kadm init phase`"));
    }
    Ok(())
}

/// Refuses to change a node that works.
fn hold_to(old: &MasterRecord, new: &MasterRecord) -> Result<()> {
    settings::hold_to(&settings::substance(&old.master), &settings::substance(&new.master))?;
    if old.self_hosted && !new.master.cluster.kadm.self_host {
        return Err(Error::input("this control plane is self-hosted already")
            .remedy("run `kadm phase selfhost --undo` to go back to static pods"));
    }
    Ok(())
}

/// The record of a master, for saving.
pub fn record_of(master: &MasterRecord, finished: bool) -> Record {
    Record { finished, role: Role::Master(master.clone().into()) }
}
