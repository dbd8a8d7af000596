//! Log lines, which are for the agent and for debugging.

use std::io::Write;

use kadm_config::redact;
use kadm_plan::{Error, Result};
use tracing::Level;

use super::emit;
use crate::cli::Shared;

/// The agent logs to the journal. Other commands log only when `--v` or `--vmodule` asks.
pub fn start(flags: &Shared) -> Result<()> {
    use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

    let verbosity = flags.v.unwrap_or(0);
    let level = |verbosity: u8| if verbosity > 0 { Level::DEBUG } else { Level::INFO };
    let mut targets = Targets::new().with_target("kadm", level(verbosity));
    if verbosity > 5 {
        targets = targets.with_target("hyper_util", Level::DEBUG).with_target("tonic", Level::DEBUG);
    }
    for entry in &flags.vmodule {
        let parsed = entry.split_once('=').and_then(|(pattern, verbosity)| Some((pattern, verbosity.parse().ok()?)));
        let (pattern, verbosity) =
            parsed.ok_or_else(|| Error::input(format!("--vmodule: {entry:?} must be PATTERN=LEVEL")))?;
        targets = targets.with_target(pattern.trim_end_matches('*'), level(verbosity));
    }
    let format = tracing_subscriber::fmt::layer().with_writer(|| Redacted).without_time().with_target(verbosity > 0);
    tracing_subscriber::registry().with(format).with(targets).init();
    Ok(())
}

/// Standard error, for log lines.
struct Redacted;

impl Write for Redacted {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        emit(true, &redact(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
