//! The agent's protocol and its client: one JSON line each way over a socket that only root can open.

use std::time::Duration;

use jiff::Timestamp;
use kadm_config::{Component, layout};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use crate::{Error, Kind, Result};

pub const PROTOCOL: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub protocol: u32,
    pub command: Command,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    Status,
    /// Keeps these standbys serving for as long as the connection stays open.
    Hold {
        components: Vec<Component>,
        reason: String,
    },
    /// Until an API server is ready, and for as long as the connection stays open, has the door keep clients waiting.
    Queue,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub protocol: u32,
    pub version: String,
    pub paused: bool,
    pub components: Vec<ComponentStatus>,
    /// What a worker's local proxy knows, in its order of preference.
    #[serde(default)]
    pub masters: Vec<MasterStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterStatus {
    pub address: std::net::SocketAddr,
    pub healthy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    Primary,
    Standby,
    Nobody,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Primary => "primary",
            Self::Standby => "standby",
            Self::Nobody => "nobody",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentStatus {
    pub component: Component,
    pub serving: Server,
    pub reason: String,
    pub since: Timestamp,
    /// Whether a standby is running, or on its way up or down.
    pub standby_active: bool,
    pub standby_ready: bool,
    /// Whether a standby could be started at all.
    pub has_known_good: bool,
    /// Why the running spec is not the known-good one yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unproven: Option<String>,
    /// Whether waiting will not change that.
    pub barred: bool,
    pub handovers: u64,
    /// Whether the agent has only just started, and has yet to look.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unobserved: bool,
}

impl Status {
    pub fn of(&self, component: Component) -> Option<&ComponentStatus> {
        self.components.iter().find(|status| status.component == component)
    }
}

/// While this lives, the agent does as it was asked. If the command dies, the agent notices and lets go.
pub struct Hold {
    _connection: BufReader<UnixStream>,
}

async fn send(command: Command) -> Result<(Status, Hold)> {
    let exchange = async {
        let mut connection = BufReader::new(UnixStream::connect(layout::AGENT_SOCKET).await?);
        let request = serde_json::to_string(&Request { protocol: PROTOCOL, command })? + "\n";
        connection.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        connection.read_line(&mut answer).await?;
        std::io::Result::Ok((serde_json::from_str::<Status>(&answer)?, Hold { _connection: connection }))
    };
    let outcome = tokio::time::timeout(kadm_host::load::stretched(Duration::from_secs(5)), exchange)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()));
    let (status, hold) = outcome.map_err(|error| {
        Error::new(Kind::Host, format!("the agent does not answer: {error}"))
            .remedy("see `systemctl status kadm-agent`")
    })?;
    if status.protocol != PROTOCOL {
        return Err(Error::new(
            Kind::Host,
            format!("the agent is kadm {}, which speaks another protocol", status.version),
        ));
    }
    Ok((status, hold))
}

pub async fn status() -> Result<Status> {
    Ok(send(Command::Status).await?.0)
}

pub async fn hold(components: &[Component], reason: &str) -> Result<Hold> {
    Ok(send(Command::Hold { components: components.into(), reason: reason.into() }).await?.1)
}

pub async fn queue() -> Result<Hold> {
    Ok(send(Command::Queue).await?.1)
}
