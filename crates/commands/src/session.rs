//! What every command is given.

use std::sync::Arc;

use kadm_cluster::Api;
use kadm_config::{Host, Override};
use kadm_host::{CommandLock, Files, process};
use kadm_plan::{Error, Kind, Reporter, Result};
use kadm_reconcile::{Live, Machine, Run};
use kadm_state::record::Record;

use crate::settings::flags::Setting;

/// The name that the binary was called by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persona {
    Kadm,
    /// kubeadm's defaults and output: static pods, and no agent.
    Kubeadm,
}

impl Persona {
    pub fn name(self) -> &'static str {
        if self == Self::Kadm { "kadm" } else { "kubeadm" }
    }
}

/// Where the settings come from, and what the command line sets over them.
#[derive(Clone, Default)]
pub struct Source {
    pub config: Option<String>,
    pub inventory: Option<String>,
    pub bundle: Option<String>,
    /// The inventory's node.
    pub node: Option<Host>,
    pub settings: Vec<(Setting, Override)>,
    pub no_self_host: bool,
    pub ignored_checks: Vec<String>,
    pub kubeconfig: Option<String>,
    pub root: Option<String>,
    /// None leaves it to the file.
    pub dry_run: Option<bool>,
}

impl Source {
    pub fn get(&self, setting: Setting) -> Option<&Override> {
        self.settings.iter().find(|(given, _)| *given == setting).map(|(_, value)| value)
    }

    pub fn has(&self, setting: Setting) -> bool {
        self.get(setting).is_some()
    }

    pub fn text(&self, setting: Setting) -> Option<&str> {
        if let Override::One(text) = self.get(setting)? { Some(text) } else { None }
    }

    pub fn switch(&self, setting: Setting) -> Option<bool> {
        self.text(setting)?.parse().ok()
    }

    /// Whether the user has said anything about what the node should be.
    pub fn describes_node(&self) -> bool {
        use Setting::{CertificateKey, Force, SkipPhases, Token, TokenTtl};
        let steers_the_run = |it: &Setting| matches!(it, CertificateKey | Force | SkipPhases | Token | TokenTtl);
        self.config.is_some() || self.inventory.is_some() || !self.settings.iter().all(|(it, _)| steers_the_run(it))
    }

    /// The kubeconfig that was named, unless it is the usual one.
    pub fn other_kubeconfig(&self) -> Option<&str> {
        self.kubeconfig.as_deref().filter(|path| *path != kadm_config::layout::ADMIN_CONF)
    }
}

pub struct Session {
    pub persona: Persona,
    pub source: Source,
    pub(crate) run: Run,
    lock: Option<CommandLock>,
}

impl Session {
    pub fn new(persona: Persona, source: Source, reporter: Arc<dyn Reporter>) -> Self {
        let run = Run::new(Live::new(source.root.as_ref().map_or_else(Files::default, Files::under)), reporter);
        let mut session = Self { persona, source, run, lock: None };
        session.follow_dry_run(None);
        session
    }

    /// The command line's choice counts before the file's.
    pub(crate) fn follow_dry_run(&mut self, in_file: Option<bool>) {
        if self.source.dry_run.or(in_file) == Some(true) {
            self.run.begin_dry_run();
        }
    }

    pub(crate) fn files(&self) -> &Files {
        &self.run.machine.files
    }

    pub(crate) fn is_kubeadm(&self) -> bool {
        self.persona == Persona::Kubeadm
    }

    pub(crate) fn as_node(&self, record: &Record) -> Run {
        self.run.on(self.run.machine.as_node(record))
    }

    /// The executor for a cluster that is there, and that has to answer in a dry run too.
    pub(crate) fn with_api(&self, api: Api) -> Run {
        self.run.on(self.run.machine.with_api(api).scratch(true))
    }

    /// Makes this the one command that changes the node.
    pub(crate) fn lock(&mut self) -> Result<()> {
        let refusal = || {
            Error::new(Kind::Preflight, "[ERROR IsPrivilegedUser]: this user is not root")
                .remedy("run the command with sudo")
        };
        if self.files().is_live() && self.lock.is_none() {
            self.lock = self.run.acquire(|| if process::is_root() { CommandLock::take() } else { Err(refusal()) })?;
        }
        Ok(())
    }

    /// Lets the agent change the node, while this command only looks on.
    pub(crate) fn unlock(&mut self) {
        self.lock = None;
    }

    /// The same for a command that only writes files, which any user may do in a folder of their own.
    pub(crate) fn lock_if_root(&mut self) -> Result<()> {
        if process::is_root() { self.lock() } else { Ok(()) }
    }
}
