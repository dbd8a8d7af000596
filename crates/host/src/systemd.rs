//! Services, through `systemctl` and `journalctl`.

use jiff::Timestamp;

use kadm_plan::{
    Result,
    systemd::{State, Unit, Verb},
};

use crate::process;

pub async fn unit(name: &str) -> Result<Unit> {
    let wanted = "--property=LoadState,ActiveState,SubState,UnitFileState,MainPID,FragmentPath,DropInPaths,NeedDaemonReload,ExecMainStartTimestampMonotonic";
    let text = process::output("systemctl", &["show", wanted, name]).await?;
    let property =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default();
    let state = match (property("LoadState"), property("ActiveState"), property("SubState")) {
        (_, "failed", _) | (_, _, "auto-restart") => State::Failed,
        (_, "active" | "activating" | "reloading", _) => State::Running,
        ("not-found", ..) => State::Absent,
        ("masked", ..) => State::Masked,
        _ => State::Stopped,
    };
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let age = property("ExecMainStartTimestampMonotonic")
        .parse::<i64>()
        .ok()
        .map(|start| uptime.tv_sec * 1_000_000 + uptime.tv_nsec / 1000 - start);
    Ok(Unit {
        state,
        enabled: property("UnitFileState").starts_with("enabled"),
        started: age.and_then(|age| crate::now().checked_sub(jiff::SignedDuration::from_micros(age)).ok()),
        main_process: property("MainPID").parse().ok().filter(|id| *id != 0),
        file: property("FragmentPath").into(),
        drop_ins: property("DropInPaths").split_whitespace().map(str::to_owned).collect(),
        is_stale: property("NeedDaemonReload") == "yes",
    })
}

pub async fn change(verb: Verb, name: &str) -> Result<()> {
    // These two have systemd read its units again by themselves.
    let is_about_links = matches!(verb, Verb::Enable | Verb::Disable);
    if !is_about_links && unit(name).await?.is_stale {
        reload().await?;
    }
    process::output("systemctl", &[&format!("{verb:?}").to_lowercase(), name]).await?;
    if is_about_links {
        // systemd does not flush the link, and a power cut would undo the change. A unit may have no link there.
        let _ = crate::files::sync("/etc/systemd/system/multi-user.target.wants".as_ref());
    }
    Ok(())
}

/// Has systemd read the units' files again.
pub async fn reload() -> Result<()> {
    process::output("systemctl", &["daemon-reload"]).await.map(drop)
}

/// The last lines that a unit has logged since a moment. A machine without a journal gives none.
pub async fn journal(name: &str, since: Timestamp) -> Vec<String> {
    let since = format!("--since=@{}.{:06}", since.as_second(), since.subsec_microsecond());
    let arguments = ["--no-pager", "--quiet", "--all", "--output=cat", "--lines=400", "--unit", name, &since];
    process::output("journalctl", &arguments).await.unwrap_or_default().lines().map(str::to_owned).collect()
}
