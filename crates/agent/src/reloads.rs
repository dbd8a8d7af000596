//! Keeps the known-good copies of the files that an API server reads again while it runs.

use jiff::Timestamp;
use kadm_clients::{connect, usable};
use kadm_config::{Component, layout};
use kadm_plan::{Disk, Result};
use kadm_state::known_good::KnownGood;

use crate::shared::Shared;

/// Stores the live files once the primary at `port` has taken them up, and is still of use.
pub async fn follow(shared: &Shared, port: u16) -> Result<()> {
    let files = &shared.run.machine.files;
    let Some(good) = KnownGood::load(files, Component::ApiServer)? else { return Ok(()) };
    let Some(mut live) = good.with_live_reloaded(files) else { return Ok(()) };
    let server = connect::at(files, layout::ADMIN_CONF, &format!("https://127.0.0.1:{port}"))?;
    let metrics = String::from_utf8_lossy(&server.bytes("/metrics").await?).into_owned();
    for (flag, path) in good.reloaded() {
        let changed = good.pod.host_path(path).and_then(|host| files.changed(host));
        if last_reload(&metrics, flag) <= changed {
            live.files.extend(good.files.get(path).map(|text| (path.into(), text.clone())));
        }
    }
    if live != good && usable::api_server(files, &shared.node, port, false).await.is_ok() {
        shared.run.apply(live.plan(files)).await?;
        tracing::info!("the known-good spec has the files that the API server has reloaded");
    }
    Ok(())
}

/// When the server last accepted a change to the file of `flag`.
fn last_reload(metrics: &str, flag: &str) -> Option<Timestamp> {
    let name = format!("apiserver_{}_controller_automatic_reload_last_timestamp_seconds{{", flag.replace('-', "_"));
    let line = metrics.lines().find(|line| line.starts_with(&name) && line.contains("status=\"success\""))?;
    let seconds = jiff::SignedDuration::try_from_secs_f64(line.rsplit(' ').next()?.parse().ok()?).ok()?;
    Timestamp::from_duration(seconds).ok()
}
