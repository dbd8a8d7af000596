//! The master that a command runs on, whichever tool built it.

use std::time::Duration;

use kadm_config::layout;
use kadm_engine::{
    Error, Result, connect,
    record::{MasterRecord, Record},
};
use kadm_lifecycle::adopt;

use crate::session::Session;

/// kadm's record, if this machine has one.
pub fn recorded(session: &Session) -> Result<Option<MasterRecord>> {
    let not_here = || Error::input("this machine is a worker, and has no control plane").remedy("run this on a master");
    Record::load(&session.run.files)?.map(|record| record.master().cloned().ok_or_else(not_here)).transpose()
}

/// What the files that kubeadm wrote and the cluster's stored configuration describe.
pub async fn adopted(session: &Session) -> Result<MasterRecord> {
    let files = &session.run.files;
    adopt::check_is_master(files)?;
    let api = connect::from_file(files, session.args.text("kubeconfig").unwrap_or(layout::ADMIN_CONF))?;
    let cluster = kadm_discovery::stored::read(&api.with_deadline(Duration::from_secs(5))).await?;
    Ok(MasterRecord { skipped: vec!["addon".into()], ..MasterRecord::of(adopt::master(files, cluster).await?) })
}

pub async fn master(session: &Session) -> Result<MasterRecord> {
    match recorded(session)? {
        Some(record) => Ok(record),
        None => adopted(session).await,
    }
}

/// The same, for when the API may be down. A master that kubeadm built is then taken to have the defaults.
pub async fn recorded_or_on_disk(session: &Session) -> Result<MasterRecord> {
    match master(session).await {
        Err(error) if error.0.kind == kadm_engine::Kind::Cluster => {
            let files = &session.run.files;
            let (version, family) = (crate::settings::fallback_version(), [0, 0, 0, 0].into());
            let mut cluster = kadm_config::Documents::default().cluster_at(version, family, &Default::default());
            cluster.kadm = kadm_config::documents::KadmConfiguration::like_kubeadm();
            Ok(MasterRecord::of(adopt::master(files, cluster).await?))
        }
        outcome => outcome,
    }
}
