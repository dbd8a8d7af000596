//! The `kadm` binary: the command line, the one phase table, and the output.

mod chores;
mod cli;
mod commands;
mod console;
mod inventory;
mod phases;
mod session;
mod settings;

use std::{ffi::OsString, path::Path, process::ExitCode};

use cli::{Args, Persona};
use console::Console;
use kadm_engine::{Error, Kind, Result};
use session::Session;

/// What a command that did not fail has to say to a script.
pub enum Outcome {
    Done,
    NeedsAttention,
}

fn main() -> ExitCode {
    kadm_host::process::use_standard_umask();
    let mut words = std::env::args_os();
    let called = words.next().unwrap_or_default();
    let persona = if Path::new(&called).file_name().is_some_and(|name| name == "kubeadm") {
        Persona::Kubeadm
    } else {
        Persona::Kadm
    };
    let args = match Args::parse(persona, words.collect::<Vec<OsString>>()) {
        Ok(args) => args,
        Err(usage) => {
            let failed = usage.use_stderr();
            console::emit(failed, &kadm_config::redact(&usage.render().to_string()));
            return if failed { exit_code(Kind::Input, persona) } else { ExitCode::SUCCESS };
        }
    };
    let console = Console::new(&args);
    let code = match run(args, &console) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::NeedsAttention) => ExitCode::from(7),
        Err(error) => {
            console.fail(&error);
            exit_code(error.0.kind, persona)
        }
    };
    console.show_timings();
    code
}

fn run(args: Args, console: &std::sync::Arc<Console>) -> Result<Outcome> {
    console::logging::start(&args)?;
    if let Some(root) = args.text("rootfs") {
        kadm_host::process::enter_root(Path::new(root))?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(|error| Error::new(Kind::Host, format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(commands::run(&mut Session::new(args, console)));
    // A name lookup that hangs must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

fn exit_code(kind: Kind, persona: Persona) -> ExitCode {
    ExitCode::from(match (kind, persona) {
        (Kind::Preflight, _) => 2,
        (Kind::Input, _) => 3,
        (Kind::Host, _) | (_, Persona::Kubeadm) => 1,
        (Kind::Component, _) => 4,
        (Kind::Cluster, _) => 5,
        (Kind::Busy, _) => 6,
    })
}
