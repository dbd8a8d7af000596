//! Renews the certificates that are due, through the reconciler and with no API.

use std::time::Duration;

use kadm_host::CommandLock;
use kadm_plan::Result;
use kadm_state::{NodeSpec, Phase, record::Record};

use crate::duty::journal_run;

/// The clock may be set, and somebody else may replace a certificate.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// Does what is due, and sleeps until the next is.
pub async fn renew(record: &Record) -> Result<()> {
    let Some(control_plane) = record.member().map(|it| it.control_plane) else { return Ok(()) };
    let (run, spec) = (journal_run(), NodeSpec::unchanged(record.clone(), [Phase::Renewal]));
    let next_due = async || run.ask(|seen| Ok(kadm_certs::next_due(seen, &control_plane))).await;
    if run.preview(&spec).await?.is_change || next_due().await? < Some(kadm_host::now()) {
        let _lock = CommandLock::take_for_agent()?;
        run.commit(&spec).await?;
    }
    let left = next_due()
        .await?
        .map(|due| Duration::try_from(due.duration_since(kadm_host::now())).unwrap_or(Duration::from_secs(10)));
    drop(run);
    tokio::time::sleep(left.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)).await;
    Ok(())
}
