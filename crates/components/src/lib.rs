//! Each component's spec, as pure functions of the model.
//!
//! This crate is internal to kadm. It reads nothing and writes nothing. A static pod, a standby and a workload are all
//! views of one [`Pod`].

pub mod certificates;
mod control_plane;
mod description;
pub mod etcd;
pub mod handover;
pub mod images;
pub mod kubelet;
pub mod merge;
mod pod;
pub mod rbac;
pub mod rootless;
mod static_pod;
pub mod workload;

pub use description::Situation;
pub use pod::Pod;
pub use static_pod::{NODE_CRITICAL_PRIORITY, static_pod};
