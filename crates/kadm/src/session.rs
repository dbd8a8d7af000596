//! What every command is given.

use std::sync::Arc;

use kadm_engine::{Error, Event, Kind, Result, Run};
use kadm_host::{CommandLock, Files, process};

use crate::{
    cli::{Args, Persona},
    console::Console,
    inventory::Located,
};

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.\n";

pub struct Session {
    pub args: Args,
    pub run: Run,
    pub console: Arc<Console>,
    pub located: Option<Located>,
    lock: Option<CommandLock>,
}

impl Session {
    pub fn new(args: Args, console: &Arc<Console>) -> Self {
        let mut run = Run::new(args.text("root").map_or_else(Files::default, Files::under), console.clone());
        run.dry_run = args.is_on("dry-run");
        run.patient = args.persona == Persona::Kubeadm;
        run.changes_kernel = args.persona == Persona::Kadm;
        Self { args, run, console: console.clone(), located: None, lock: None }
    }

    /// Makes this the one command that changes the node.
    pub fn lock(&mut self) -> Result<()> {
        if self.run.dry_run || !self.run.files.is_live() || self.lock.is_some() {
            return Ok(());
        }
        if !process::is_root() {
            return Err(Error::new(Kind::Preflight, "[ERROR IsPrivilegedUser]: this user is not root")
                .remedy("run the command with sudo"));
        }
        self.lock = Some(CommandLock::take()?);
        Ok(())
    }

    /// The same for a command that only writes files, which any user may do in a folder of their own.
    pub fn lock_if_root(&mut self) -> Result<()> {
        if process::is_root() { self.lock() } else { Ok(()) }
    }

    /// Ends a command that changes things. `text` says what is so now, which after a dry run it is not.
    pub fn conclude(&self, text: &str, mut fields: serde_json::Value) {
        fields["dryRun"] = self.run.dry_run.into();
        self.console.result(if self.run.dry_run { DRY_RUN } else { text }, fields);
    }

    /// Runs `work` as a phase, with its progress and time.
    pub async fn phase<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = std::time::Instant::now();
        self.run.emit(Event::PhaseStarted { phase: name.into() });
        let result = work.await?;
        self.run
            .emit(Event::PhaseFinished { phase: name.into(), seconds: start.elapsed().as_millis() as f64 / 1000.0 });
        Ok(result)
    }
}
