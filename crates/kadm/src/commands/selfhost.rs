//! `phase selfhost`, its undoing, and `recover`.

use kadm_config::{Kind, layout};
use kadm_discovery::{access, stored};
use kadm_engine::{
    Error, Result, connect,
    record::{MasterRecord, Record},
};
use kadm_lifecycle::adopt;
use serde_json::json;

use super::init::record_of;
use crate::{
    session::Session,
    settings::{self, VersionNeed},
};

fn stored_master(session: &Session) -> Result<Option<MasterRecord>> {
    match Record::load(&session.run.files)? {
        Some(record) => record
            .master()
            .cloned()
            .map(Some)
            .ok_or_else(|| Error::input("this machine is a worker, and has no control plane")),
        None => Ok(None),
    }
}

pub async fn run(session: &mut Session) -> Result<()> {
    let documents = settings::load(session, &settings::input(&session.args, &Kind::FOR_INIT)?, &Kind::FOR_INIT)?;
    session.lock()?;
    let (run, undo) = (&session.run, session.args.is_on("undo"));
    let mut record = match stored_master(session)? {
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
        None => {
            adopt::check_is_master(&run.files)?;
            let cluster = stored::read(&connect::from_file(&run.files, layout::ADMIN_CONF)?).await?;
            MasterRecord {
                master: adopt::master(&run.files, cluster).await?,
                self_hosted: false,
                tokens: Vec::new(),
                skipped: vec!["addon".into()],
            }
        }
    };
    let work = async {
        let api = access::administrator(run, &record.master).await?;
        if undo {
            return kadm_selfhost::undo(run, &api, &record).await;
        }
        kadm_selfhost::check(run, &api, &record.master).await?;
        record.master.cluster.kadm.agent = true;
        run.apply(record_of(&record, true).plan()).await?;
        kadm_agent::install::on_master(run, &api, &record.master, kadm_host::now()).await?;
        kadm_selfhost::pivot(run, &api, &record, &[]).await
    };
    session.phase("selfhost", work).await?;
    conclude(session, !undo)
}

pub async fn recover(session: &mut Session) -> Result<()> {
    session.lock()?;
    let missing =
        || Error::input(format!("{} does not exist, so there is nothing to recover from", layout::NODE_RECORD));
    let record = stored_master(session)?.ok_or_else(missing)?;
    session.phase("recover", kadm_selfhost::recover(&session.run, &record)).await?;
    conclude(session, false)
}

fn conclude(session: &Session, self_hosted: bool) -> Result<()> {
    let text = match (session.run.dry_run, self_hosted) {
        (true, _) => "This was a dry run: nothing was changed.\n",
        (false, true) => {
            "The control plane is self-hosted: `kubectl -n kube-system get daemonsets,deployments` shows it.\n"
        }
        (false, false) => "The control plane runs as static pods. `kadm phase selfhost` makes it self-hosted again.\n",
    };
    session.console.result(text, json!({"selfHosted": self_hosted, "dryRun": session.run.dry_run}));
    Ok(())
}
