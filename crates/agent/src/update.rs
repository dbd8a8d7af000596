//! Follows the binary that installed the agent, so that a new kadm on the machine is a new agent too.

use std::time::Duration;

use kadm_config::layout::{AGENT_BINARY, AGENT_SOURCE};
use kadm_host::{Files, process};
use kadm_plan::{Disk, Error, Mode, Result};

use crate::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(2);

/// Returns once the agent's copy has been replaced and no standby runs.
pub async fn follow(shared: &Shared) {
    let files = &shared.run.machine.files;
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
                Ok(true) => {
                    tracing::info!("kadm was replaced, so the agent starts again");
                    return;
                }
                Ok(false) => {}
                Err(error) => tracing::warn!("the agent stays as it is: {}", error.0.message),
            }
        }
    }
}

async fn replace(files: &Files) -> Result<bool> {
    if !files.location(AGENT_SOURCE).is_roots_alone {
        let source = files.link_target(AGENT_SOURCE).unwrap_or_default();
        return Err(Error::input(format!("others than root can change {}", source.display())));
    }
    if files.are_same(AGENT_SOURCE, AGENT_BINARY)? {
        return Ok(false);
    }
    let program = files.read_whole(AGENT_SOURCE)?.unwrap_or_default();
    let candidate = format!("{AGENT_BINARY}.new");
    files.write(&candidate, &program, Mode::Program)?;
    let trial = process::output(&candidate, &["version"]).await;
    if trial.as_ref().is_ok_and(|said| said.starts_with("kadm ")) {
        files.swap(&candidate, AGENT_BINARY).and_then(|()| files.remove(&candidate))?;
        files.write(kadm_selfhost::agent::SPARE, &program, Mode::Program)?;
        return Ok(true);
    }
    files.remove(&candidate)?;
    Err(Error::input(format!(
        "the new binary does not run as kadm: {}",
        trial.map_or_else(|error| error.to_string(), |_| "wrong output".into())
    )))
}
