//! Follows the binary that installed the agent, so that a new kadm on the machine is a new agent too.

use std::time::Duration;

use kadm_config::layout::{AGENT_BINARY, AGENT_SOURCE};
use kadm_engine::{Error, Result};
use kadm_host::{Files, Mode, process};

use crate::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(2);

/// The binary that has taken this one's place.
pub enum Successor {
    TakesListener,
    /// kadm 0.1 would find the proxy's port taken by the listener that it was given. systemd starts it afresh.
    BindsItsOwn,
}

/// Returns once the agent's copy has been replaced and no standby runs.
pub async fn follow(shared: &Shared) -> Successor {
    let files = &shared.run.files;
    let (mut seen, mut judged) = (None, files.changed(AGENT_BINARY));
    loop {
        tokio::time::sleep(INTERVAL).await;
        let changed = files.changed(AGENT_SOURCE);
        // A file that is still being written changes between two looks.
        let is_steady = std::mem::replace(&mut seen, changed) == changed;
        let is_at_rest = !shared.is_paused() && shared.status().components.iter().all(|it| !it.standby_active);
        if is_steady && is_at_rest && changed > judged {
            judged = changed;
            match replace(files).await {
                Ok(Some(successor)) => {
                    tracing::info!("kadm was replaced, so the agent starts again");
                    return successor;
                }
                Ok(None) => {}
                Err(error) => tracing::warn!("the agent stays as it is: {}", error.0.message),
            }
        }
    }
}

async fn replace(files: &Files) -> Result<Option<Successor>> {
    if !files.is_roots_alone(AGENT_SOURCE) {
        let source = files.link_target(AGENT_SOURCE).unwrap_or_default();
        return Err(Error::input(format!("others than root can change {}", source.display())));
    }
    let program = files.read(AGENT_SOURCE)?.unwrap_or_default();
    if files.read(AGENT_BINARY)?.as_ref() == Some(&program) {
        return Ok(None);
    }
    let candidate = format!("{AGENT_BINARY}.new");
    files.write(&candidate, &program, Mode::Program)?;
    let trial = process::output(&candidate, &["version"]).await;
    if let Some(version) = trial.as_ref().ok().and_then(|said| said.strip_prefix("kadm ")) {
        files.swap(&candidate, AGENT_BINARY).and_then(|()| files.remove(&candidate))?;
        files.write(crate::install::spare(), &program, Mode::Program)?;
        return Ok(Some(if version.starts_with("0.1.") { Successor::BindsItsOwn } else { Successor::TakesListener }));
    }
    files.remove(&candidate)?;
    Err(Error::input(format!(
        "the new binary does not run as kadm: {}",
        trial.map_or_else(|error| error.to_string(), |_| "wrong output".into())
    )))
}
