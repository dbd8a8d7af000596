use std::{fmt::Display, sync::Arc};

use kadm_host::Files;

use crate::{Event, Reporter};

/// How one command carries out plans.
#[derive(Clone)]
pub struct Run {
    pub files: Files,
    pub dry_run: bool,
    /// On a finished node only what is missing is made, so that no edit is undone.
    pub keep_existing: bool,
    /// Whether to wait out the whole timeout, as kubeadm does, for a server that someone else may still be starting.
    pub patient: bool,
    /// False where kadm stands in for kubeadm, which only checks the kernel.
    pub changes_kernel: bool,
    pub(crate) reporter: Arc<dyn Reporter>,
}

impl Run {
    pub fn new(files: Files, reporter: Arc<dyn Reporter>) -> Self {
        Self { files, dry_run: false, keep_existing: false, patient: false, changes_kernel: true, reporter }
    }

    /// The same run, for things that are kadm's alone and that nobody edits.
    pub fn replacing(&self) -> Self {
        Self { keep_existing: false, ..self.clone() }
    }

    /// The same run, for things that belong to the user once they exist.
    pub fn keeping(&self) -> Self {
        Self { keep_existing: true, ..self.clone() }
    }

    pub fn emit(&self, event: Event) {
        self.reporter.report(event);
    }

    pub fn note(&self, message: impl Display) {
        self.emit(Event::Note { message: message.to_string() });
    }

    pub fn warn(&self, message: impl Display) {
        self.emit(Event::Warning { message: message.to_string() });
    }
}
