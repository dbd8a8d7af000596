//! etcd, through the JSON gateway that every member serves beside gRPC.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{AsyncBufReadExt, StreamExt};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Api, Error, Result};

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

#[derive(Clone)]
pub enum Change {
    /// Takes the new member's peer URL.
    AddLearner(String),
    Promote(Member),
    Remove(Member),
    /// Only the leader can grant this.
    Lead(Member),
    /// Drops the history before a revision.
    Compact(u64),
    /// This goes to the member itself.
    Defragment(Member),
    /// Clears the space alarm of the member with this id.
    Disarm(u64),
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
            Change::Compact(revision) => ("kv/compaction", json!({"revision": revision.to_string(), "physical": true})),
            Change::Defragment(_) => ("maintenance/defragment", json!({})),
            Change::Disarm(id) => {
                ("maintenance/alarm", json!({"action": "DEACTIVATE", "memberID": id.to_string(), "alarm": "NOSPACE"}))
            }
        };
        self.0.post(&format!("/v3/{path}"), &body).await.map(|_: IgnoredAny| ())
    }

    /// The ids of the members that have run out of space.
    pub async fn space_alarms(&self) -> Result<Vec<u64>> {
        let answer: Value = self.0.post("/v3/maintenance/alarm", &json!({"action": "GET"})).await?;
        let alarms = answer["alarms"].as_array().into_iter().flatten().filter(|alarm| alarm["alarm"] == "NOSPACE");
        Ok(alarms.filter_map(|alarm| alarm["memberID"].as_str()?.parse().ok()).collect())
    }

    /// Hands a snapshot to `write`, part by part. It ends with the SHA-256 of all before it.
    pub async fn snapshot<E: From<Error>>(
        &self,
        silence: Duration,
        mut write: impl FnMut(&[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        const PATH: &str = "/v3/maintenance/snapshot";
        let lost = |cause: &dyn std::fmt::Display| self.0.unreachable(format!("the snapshot broke off: {cause}"));
        let client = self.0.client.as_ref().ok_or_else(|| lost(&"there is no etcd"))?;
        let request = http::Request::post(PATH).body(b"{}".to_vec()).map_err(|error| lost(&error))?;
        let stream = timeout(silence, client.request_stream(request)).await.map_err(|error| lost(&error))?;
        let mut lines = std::pin::pin!(stream.map_err(|error| lost(&error))?.lines());
        while let Some(line) = timeout(silence, lines.next()).await.map_err(|error| lost(&error))? {
            let part: Value =
                serde_json::from_str(&line.map_err(|error| lost(&error))?).map_err(|error| lost(&error))?;
            let blob = part["result"]["blob"].as_str().ok_or_else(|| lost(&part["error"]["message"]))?;
            write(&STANDARD.decode(blob).map_err(|error| lost(&error))?)?;
        }
        Ok(())
    }
}
