//! The discovery service, through which a node joins a cluster whose API refuses anonymous requests.

mod server;
mod workload;

use kadm_config::Token;
use serde::{Deserialize, Serialize};
pub use server::serve;
pub use workload::{deploy, follow_masters, is_deployed};

pub(crate) const PATH: &str = "/cluster-info/v1/";

/// What the service signs.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Answer {
    pub certificate_authorities: Vec<String>,
    pub endpoints: Vec<String>,
}

impl Answer {
    fn signed(&self, token: &Token) -> String {
        crate::jws::whole(token, &serde_json::to_string(self).unwrap_or_default())
    }

    /// The answer in `body`, if it was signed with this token.
    pub fn verified(token: &Token, body: &[u8]) -> Option<Self> {
        serde_json::from_str(&crate::jws::open(token, body)?).ok()
    }
}
