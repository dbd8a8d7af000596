//! `etcd snapshot`, `restore` and `defrag`.

pub mod restore;
pub mod version;

use std::io::{IsTerminal, stdout};

use kadm_engine::{Error, Result};
use kadm_host::Files;
use kadm_lifecycle::{backup::Source, defrag};
use serde_json::{Value, json};

use super::this;
use crate::{console::table::table, session::Session};

/// The file name that stands for standard input or output.
pub const PIPE: &str = "-";

pub fn check_is_free(files: &Files, path: &str) -> Result<()> {
    match files.exists(path) {
        true => Err(Error::input(format!("{path} exists")).remedy("choose another name, or remove it first")),
        false => Ok(()),
    }
}

pub async fn snapshot(session: &Session) -> Result<()> {
    let (run, path, with_keys) = (&session.run, session.args.required("file")?, session.args.is_on("with-keys"));
    if path != PIPE {
        check_is_free(&run.files, path)?;
    } else if stdout().is_terminal() || session.args.text("output") == Some("json") {
        return Err(Error::input("the snapshot needs standard output to itself, and not on a terminal")
            .remedy("send it to a pipe or a file, without --output json"));
    }
    let record = if with_keys { this::master(session).await? } else { this::recorded_or_on_disk(session).await? };
    let source = Source::find(run, &record).await?;
    if path == PIPE {
        return session
            .phase("snapshot", source.stream(run, &record, with_keys, "standard output", &mut stdout()))
            .await;
    }
    session.phase("snapshot", source.save(run, &record, with_keys, path)).await?;
    let held = if with_keys { "the cluster's Secrets and its private keys" } else { "the cluster's Secrets" };
    let doubt = if source.possibly_stale { ", but possibly stale" } else { "" };
    session.conclude(
        &format!("{path} is written and verified{doubt}. It holds {held}; keep it safe, on another machine.\n"),
        json!({"file": path, "bytes": run.files.size(path), "withKeys": with_keys, "possiblyStale": source.possibly_stale}),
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
