//! `join`: trust the cluster, check the machine, get credentials, and only then change anything.

mod discover;
mod etcd_node;
mod master;
mod member;
mod request;
mod worker;

use kadm_certs::ServingKey;
use kadm_config::{Documents, JoinString, Kind, Runs};
use kadm_engine::{
    Error, Result,
    record::{Record, Role},
};
pub use master::{survey::plan_of, take_place};
use serde_json::json;

use crate::{
    cli::Persona,
    phases::{self, Step, Work},
    session::Session,
    settings,
};

/// What the user has asked for.
struct Request {
    documents: Documents,
    join_string: Option<JoinString>,
    steps: Vec<Step>,
    whole: bool,
    serving_key: ServingKey,
}

impl Request {
    fn has(&self, work: Work) -> bool {
        self.steps.iter().any(|step| step.work == work)
    }
}

pub async fn run(session: &mut Session, only: Option<Vec<Step>>) -> Result<()> {
    let (input, join_string) = request::read_input(session)?;
    let documents = settings::load(session, &input, &[Kind::Join])?;
    let as_master = request::is_for_master(session, &documents, join_string.as_ref())?;
    let whole = only.is_none();
    let mut steps = only.map_or_else(|| phases::all_but(phases::JOIN, &documents.join.skip_phases), Ok)?;
    // kubeadm has two names for this step, and to skip either is to skip it.
    if whole && steps.iter().filter(|step| step.work == Work::JoinEtcd).count() < 2 {
        steps.retain(|step| step.work != Work::JoinEtcd);
    }
    let serving_key = ServingKey::begin(&session.run.files, whole && session.args.persona == Persona::Kadm);
    let request = Request { documents, join_string, steps, whole, serving_key };
    if !as_master
        && ![Work::Preflight, Work::StartKubelet, Work::WaitForRegistration].iter().any(|work| request.has(*work))
    {
        session.console.result("This step is only for masters, so there was nothing to do.\n", json!({}));
        return Ok(());
    }
    session.lock()?;

    let record = Record::load(&session.run.files)?;
    let refusal =
        |what: &str| Error::input(format!("this machine is {what} of a cluster")).remedy("run `kadm reset` first");
    match record.as_ref().map(|record| &record.role) {
        Some(Role::Master(old)) if !as_master || !old.joined => return Err(refusal("a master")),
        Some(Role::Worker(_)) if as_master => return Err(refusal("a worker")),
        _ => {}
    }
    session.run.keep_existing = whole && record.as_ref().is_some_and(|record| record.finished);
    let (name, role) = match as_master {
        true => (master::join(session, &request, record.as_ref()).await?, "master"),
        false => {
            let role = if request.documents.runs() == Runs::Etcd { "etcd" } else { "worker" };
            (worker::join(session, &request, record.as_ref()).await?, role)
        }
    };
    let text = format!("\nThis node has joined the cluster as {name}. `kubectl get nodes` on a master shows it.\n");
    session.conclude(if whole { &text } else { "" }, json!({"node": name, "role": role}));
    Ok(())
}
