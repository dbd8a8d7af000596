//! What the container runtime says. It knows what really runs when the API does not.

use jiff::Timestamp;
use kadm_config::Component;
use serde::{Deserialize, Serialize};

/// The annotation that tells one start of a standby from the next.
pub const INCARNATION: &str = "kadm/incarnation";

/// Which of a component's pods a container belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hosting {
    Static,
    SelfHosted,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Created,
    Running,
    Exited,
}

/// A container of the control plane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    pub component: Component,
    pub hosting: Hosting,
    pub state: State,
    pub created: Timestamp,
    /// How often the kubelet has started it before, in this pod.
    pub restarts: u32,
    pub pod: Sandbox,
    pub pod_uid: String,
    pub incarnation: Option<String>,
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }
}

/// Any pod on the node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: String,
    pub name: String,
}

/// How a container ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    /// What it wrote last, or why the runtime could not start it.
    pub log: Vec<String>,
}

/// Where the runtime looks for CNI's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CniFolders {
    pub plugins: Vec<String>,
    pub configuration: String,
}
