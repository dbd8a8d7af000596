#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered, with a refusal.
    #[error("{request} was refused ({code}): {message}")]
    Refused { request: String, code: u16, message: String },
    #[error("{server} does not answer: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{server} is not trusted: {cause}")]
    Untrusted { server: String, cause: String },
    #[error("cannot read the answer to {0}")]
    Unreadable(String),
    #[error("cannot make a client for {server}: {cause}")]
    Setup { server: String, cause: String },
    #[error("the cluster does not serve {0}")]
    UnknownKind(String),
}

impl Error {
    pub(crate) fn unreachable(server: &str, cause: String) -> Self {
        let server = server.into();
        if cause.contains("invalid peer certificate") {
            Self::Untrusted { server, cause }
        } else {
            Self::Unreachable { server, cause }
        }
    }

    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { code: 429 | 500.., .. })
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl From<Error> for kadm_plan::Error {
    fn from(error: Error) -> Self {
        let mut converted = Self::new(kadm_plan::Kind::Cluster, &error);
        (converted.0.code, converted.0.is_untrusted) = (error.code(), matches!(error, Error::Untrusted { .. }));
        converted
    }
}
