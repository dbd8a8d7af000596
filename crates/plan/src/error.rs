use std::fmt;

use kadm_config::{Problem, Problems};
use serde::{Deserialize, Serialize};

/// The classes of failure that a script can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A file, a flag or what is on the disk was refused.
    Input,
    /// The machine is not fit.
    Preflight,
    /// A component failed, or did not come up in time.
    Component,
    /// The cluster could not be reached or trusted, or refused a request.
    Cluster,
    /// A file or a service of this machine could not be used.
    Host,
    /// Another kadm command is changing the node.
    Busy,
}

/// What failed, the evidence, and what to do next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    pub details: Vec<String>,
    pub remedy: Option<String>,
    /// The HTTP status of a server's refusal.
    pub code: Option<u16>,
    /// Whether a server's certificate was not believed.
    pub is_untrusted: bool,
}

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub struct Error(pub Box<Failure>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self(Box::new(Failure {
            kind,
            message: message.to_string(),
            details: Vec::new(),
            remedy: None,
            code: None,
            is_untrusted: false,
        }))
    }

    pub fn input(message: impl fmt::Display) -> Self {
        Self::new(Kind::Input, message)
    }

    /// Whether someone else changed the object first, so that planning again may succeed.
    pub fn is_conflict(&self) -> bool {
        self.0.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.0.code == Some(403)
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.0.details.extend(lines.into_iter().map(|line| line.to_string()));
        self
    }

    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.0.remedy = Some(remedy.to_string());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        for line in self.0.details.iter().flat_map(|detail| detail.lines()) {
            write!(f, "\n  {line}")?;
        }
        self.0.remedy.iter().try_for_each(|remedy| write!(f, "\nremedy: {remedy}"))
    }
}

impl From<Problems> for Error {
    fn from(Problems(problems): Problems) -> Self {
        match problems.as_slice() {
            [only] => Self::input(only),
            several => Self::input(format!("the input has {} faults", several.len())).details(several),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::input(problem)
    }
}

impl From<kadm_config::Invalid> for Error {
    fn from(error: kadm_config::Invalid) -> Self {
        Self::input(error)
    }
}

impl From<kadm_pki::Error> for Error {
    fn from(error: kadm_pki::Error) -> Self {
        Self::input(error)
    }
}
