//! etcd, through the JSON gateway that every member serves beside gRPC.

use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{Api, Result};

pub struct Etcd(pub Api);

/// The gateway writes 64-bit numbers as text.
fn number<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID", deserialize_with = "number")]
    pub id: u64,
    /// Empty until the member has started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    /// Zero when there is none.
    #[serde(deserialize_with = "number")]
    pub leader: u64,
    /// Alarms, such as a full database.
    pub errors: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Members {
    members: Vec<Member>,
}

impl Etcd {
    pub async fn status(&self) -> Result<Status> {
        self.0.post("/v3/maintenance/status", &json!({})).await
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        self.0.post("/v3/cluster/member/list", &json!({})).await.map(|list: Members| list.members)
    }

    pub async fn remove(&self, member: &Member) -> Result<()> {
        self.0.post("/v3/cluster/member/remove", &json!({"ID": member.id.to_string()})).await.map(|_: Members| ())
    }
}
