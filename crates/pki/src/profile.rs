//! What a certificate says.

use jiff::SignedDuration;
use kadm_config::San;

/// Certificates start this early, so that a node whose clock is a little behind accepts them.
pub(crate) const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    Both,
}

/// Who a certificate is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub common_name: String,
    pub organizations: Vec<String>,
    pub sans: Vec<San>,
    pub usage: Usage,
}

impl Profile {
    pub fn client(common_name: impl Into<String>, organizations: &[&str]) -> Self {
        let organizations = organizations.iter().map(|name| (*name).into()).collect();
        Self { common_name: common_name.into(), organizations, sans: Vec::new(), usage: Usage::Client }
    }
}
