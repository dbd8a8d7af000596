use serde::Serialize;

/// Something that a command did. The terminal, plain lines and JSON are all renderings of these.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    PhaseStarted {
        phase: String,
    },
    PhaseFinished {
        phase: String,
        seconds: f64,
    },
    /// In a dry run, `planned` is true and `difference` shows the change unless the content is secret.
    Changed {
        action: Action,
        target: String,
        planned: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        difference: Option<String>,
    },
    Waiting {
        subject: String,
    },
    /// Nothing that is reported from here on is really done.
    DryRun,
    /// What a command shows before it asks.
    Difference {
        text: String,
    },
    Configuration {
        text: String,
    },
    Note {
        message: String,
    },
    Warning {
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    Remove,
    Restart,
    Stop,
    Enable,
    Disable,
    Pull,
    Unmount,
}

pub trait Reporter: Send + Sync {
    fn report(&self, event: Event);

    /// A wait has ended, one way or another.
    fn waited(&self, _subject: &str, _time: std::time::Duration) {}

    /// Asks the user. With nobody to ask, the answer is no.
    fn confirm(&self, _question: &str) -> bool {
        false
    }
}

impl Reporter for std::sync::Mutex<Vec<Event>> {
    fn report(&self, event: Event) {
        self.lock().unwrap_or_else(std::sync::PoisonError::into_inner).push(event);
    }
}
