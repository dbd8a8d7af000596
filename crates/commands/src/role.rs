//! A node's role, as `join` and `status` name it.

use std::fmt;

use kadm_state::record::Record;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRole {
    ControlPlane,
    Etcd,
    Worker,
}

impl NodeRole {
    pub(crate) fn of(record: &Record) -> Self {
        match (record.control_plane(), record.member()) {
            (Some(_), _) => Self::ControlPlane,
            (None, Some(_)) => Self::Etcd,
            (None, None) => Self::Worker,
        }
    }
}

/// Scripts read these words.
impl fmt::Display for NodeRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "master",
            Self::Etcd => "etcd",
            Self::Worker => "worker",
        })
    }
}

impl Serialize for NodeRole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
