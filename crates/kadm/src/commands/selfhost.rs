//! `phase selfhost`, its undoing, and `recover`.

use kadm_cluster::Api;
use kadm_config::{Kind, layout};
use kadm_discovery::{access, directory, service, stored};
use kadm_engine::{Error, Result, Run, record::MasterRecord};
use serde_json::json;

use super::{init::record_of, this};
use crate::{
    session::Session,
    settings::{self, VersionNeed},
};

pub async fn run(session: &mut Session) -> Result<()> {
    let documents = settings::load(session, &settings::input(session, &Kind::FOR_INIT)?, &Kind::FOR_INIT)?;
    session.lock()?;
    let (run, undo) = (&session.run, session.args.is_on("undo"));
    let mut record = match this::recorded(session)? {
        Some(record) if settings::is_given(&session.args) => {
            let given = settings::master(session, &documents, Some(&record.master), VersionNeed::Exact).await?;
            settings::hold_to(&settings::substance(&record.master), &settings::substance(&given)).map(|()| record)?
        }
        Some(record) => record,
        None if undo => return Err(Error::input("kadm has not made this machine self-hosted")),
        None if settings::is_given(&session.args) => {
            return Err(Error::input("a cluster that kadm did not build is adopted as it is")
                .remedy("give no --config and no flag that describes it"));
        }
        None => this::adopted(session).await?,
    };
    let work = async {
        let api = access::administrator(run, &record.master).await?;
        if undo {
            return kadm_selfhost::undo(run, &api, &record).await;
        }
        kadm_selfhost::check(run, &api, &record.master).await?;
        kadm_preflight::prepare(run, &record.master.cluster, &record.master.node).await?;
        bring_agent(run, &api, &mut record).await?;
        kadm_selfhost::pivot(run, &api, &record, &[]).await?;
        match record.master.cluster.kadm.discovery_service {
            true => service::deploy(run, &api, &record.master).await,
            false => Ok(()),
        }
    };
    session.phase("selfhost", work).await?;
    conclude(session, !undo)
}

/// Gives a master its agent, and a cluster that has had none the lists that agents use.
pub async fn bring_agent(run: &Run, api: &Api, record: &mut MasterRecord) -> Result<()> {
    record.master.cluster.kadm.agent = true;
    run.apply(record_of(record, true).plan()).await?;
    directory::publish(run, api, &record.master).await?;
    if !api.is_absent() && stored::read(api).await.is_ok_and(|cluster| !cluster.kadm.agent) {
        run.apply_to(api, stored::kadm_document(&record.master.cluster)).await?;
    }
    kadm_agent::install::on_master(run, api, &record.master, kadm_host::now()).await
}

pub async fn recover(session: &mut Session) -> Result<()> {
    session.lock()?;
    let missing =
        || Error::input(format!("{} does not exist, so there is nothing to recover from", layout::NODE_RECORD));
    let record = this::recorded(session)?.ok_or_else(missing)?;
    session.phase("recover", kadm_selfhost::recover(&session.run, &record)).await?;
    conclude(session, false)
}

fn conclude(session: &Session, self_hosted: bool) -> Result<()> {
    let text = match self_hosted {
        true => "The control plane is self-hosted: `kubectl -n kube-system get daemonsets,deployments` shows it.\n",
        false => "The control plane runs as static pods. `kadm phase selfhost` makes it self-hosted again.\n",
    };
    session.conclude(text, json!({"selfHosted": self_hosted}));
    Ok(())
}
