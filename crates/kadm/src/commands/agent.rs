//! `agent pause` and `agent resume`. The mark is a file, so both work while the agent is down.

use kadm_config::layout::{AGENT_UNIT_FILE, PAUSE_MARK};
use kadm_engine::{Error, Plan, Result};
use kadm_host::Mode;
use serde_json::json;

use crate::session::Session;

pub async fn pause(session: &mut Session, paused: bool) -> Result<()> {
    session.lock()?;
    if !session.run.files.exists(AGENT_UNIT_FILE) {
        return Err(Error::input("this machine has no agent"));
    }
    let mut plan = Plan::default();
    if paused {
        plan.file(PAUSE_MARK, "", Mode::Private)
    } else {
        plan.absent(PAUSE_MARK)
    };
    session.run.apply(plan).await?;
    let text = match paused {
        true => "The agent is paused: no standby starts or stops until `kadm agent resume` or a reboot.\n",
        false => "The agent is at work.\n",
    };
    session.conclude(text, json!({"paused": paused}));
    Ok(())
}
