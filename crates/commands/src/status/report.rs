//! What `status` gives.

use jiff::Timestamp;
use kadm_config::DnsName;
use kadm_diagnosis::Finding;
use kadm_plan::agent::{BackupStatus, ComponentStatus, EndpointStatus, VipStatus};
use serde::{Serialize, Serializer};

use crate::role::NodeRole;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node: DnsName,
    pub role: NodeRole,
    pub self_hosted: bool,
    pub agent: AgentState,
    pub components: Vec<ComponentStatus>,
    /// What a worker's local proxy knows.
    #[serde(rename = "masters")]
    pub endpoints: Vec<EndpointStatus>,
    /// The API server's.
    pub version: Option<String>,
    pub etcd: Option<EtcdReport>,
    /// None when the API does not answer.
    pub nodes: Option<Vec<NodeReport>>,
    /// None where the agent keeps none.
    pub backups: Option<BackupStatus>,
    /// When the newest one on this node's disk was taken.
    pub newest_snapshot: Option<Timestamp>,
    pub vip: Option<VipStatus>,
    pub nearest_expiry: Option<ExpiryReport>,
    /// What needs attention. Empty when all is well.
    #[serde(serialize_with = "as_sentences")]
    pub problems: Vec<Finding>,
    /// How many of those, from the first, this machine shows by itself.
    #[serde(skip)]
    pub(crate) causes: usize,
    pub in_progress: Vec<String>,
    /// The default protections that the cluster does not have. Only a control-plane node can tell.
    pub lacks: Vec<String>,
}

fn as_sentences<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(Finding::to_string))
}

impl Report {
    pub(super) fn complain(&mut self, causes: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.problems.extend(causes.into_iter().map(Finding::new));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentState {
    Running,
    Paused,
    Down,
    NotUsed,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdReport {
    pub healthy: bool,
    pub version: String,
    pub leader: Option<String>,
    pub members: Vec<String>,
    /// The members that have no vote yet.
    pub learners: Vec<String>,
    /// The members that do not answer, or have no leader.
    pub unhealthy: Vec<String>,
    /// How many more members may fail before the cluster stops.
    pub tolerated_failures: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    #[serde(rename = "master")]
    pub control_plane: bool,
    pub version: String,
    /// The command that the node has yet to run, to take a change of the cluster's configuration.
    pub pending: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ExpiryReport {
    pub name: String,
    pub expires: Timestamp,
}
