//! etcd, through the JSON gateway that every member serves beside gRPC.

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::json;

use crate::{Api, Result};

#[derive(Clone)]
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
pub struct Header {
    #[serde(deserialize_with = "number")]
    pub member_id: u64,
    #[serde(deserialize_with = "number")]
    pub revision: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub header: Header,
    pub version: String,
    /// The size of the database's file, in bytes.
    #[serde(rename = "dbSize", deserialize_with = "number")]
    pub size: u64,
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

impl Member {
    /// Its name, or its address until it has started.
    pub fn label(&self) -> &str {
        self.peer_urls.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }
}

pub enum Change {
    /// Takes the new member's peer URL.
    AddLearner(String),
    Promote(Member),
    Remove(Member),
    /// Only the leader can grant this.
    Lead(Member),
}

impl Etcd {
    pub async fn status(&self) -> Result<Status> {
        self.0.post("/v3/maintenance/status", &json!({})).await
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        self.0.post("/v3/cluster/member/list", &json!({})).await.map(|list: Members| list.members)
    }

    pub async fn change(&self, change: &Change) -> Result<()> {
        let (path, body) = match change {
            Change::AddLearner(peer) => ("cluster/member/add", json!({"peerURLs": [peer], "isLearner": true})),
            Change::Promote(member) => ("cluster/member/promote", json!({"ID": member.id.to_string()})),
            Change::Remove(member) => ("cluster/member/remove", json!({"ID": member.id.to_string()})),
            Change::Lead(member) => ("maintenance/transfer-leadership", json!({"targetID": member.id.to_string()})),
        };
        self.0.post(&format!("/v3/{path}"), &body).await.map(|_: IgnoredAny| ())
    }
}
