//! `etcd snapshot`, `restore` and `defrag`.

pub mod restore;
pub mod version;

use kadm_engine::{Error, Result};
use kadm_lifecycle::{backup, defrag};
use serde_json::{Value, json};

use super::this;
use crate::{console::table::table, session::Session};

pub async fn snapshot(session: &Session) -> Result<()> {
    let (run, path, with_keys) = (&session.run, session.args.required("file")?, session.args.is_on("with-keys"));
    if run.files.exists(path) {
        return Err(Error::input(format!("{path} exists")).remedy("choose another name, or remove it first"));
    }
    let record = if with_keys { this::master(session).await? } else { this::recorded_or_on_disk(session).await? };
    session.phase("snapshot", backup::take(run, &record, path, with_keys)).await?;
    let held = if with_keys { "the cluster's Secrets and its private keys" } else { "the cluster's Secrets" };
    let fields = json!({"file": path, "bytes": run.files.size(path), "withKeys": with_keys});
    session.conclude(
        &format!("{path} is written and verified. It holds {held}; keep it safe, on another machine.\n"),
        fields,
    );
    Ok(())
}

pub async fn defrag(session: &mut Session) -> Result<()> {
    session.lock()?;
    let sizes = session.phase("defrag", defrag::run(&session.run, &this::master(session).await?.master)).await?;
    let megabytes = |bytes: &u64| format!("{:.1} MB", *bytes as f64 / 1e6);
    let rows = sizes.iter().map(|(name, before, after)| [name.clone(), megabytes(before), megabytes(after)]);
    let members: Value =
        sizes.iter().map(|(name, before, after)| json!({"name": name, "before": before, "after": after})).collect();
    session.conclude(&table(["MEMBER", "BEFORE", "AFTER"], rows), json!({"members": members}));
    Ok(())
}
