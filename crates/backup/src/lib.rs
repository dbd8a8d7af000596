//! Snapshots of etcd: taking them, on demand and in series, reading them, and the members that a restore leaves behind.
//!
//! This crate is internal to kadm. Putting a snapshot in place is the etcd phase's work.

mod file;
mod kit;
pub mod members;
pub mod schedule;
mod source;

pub use file::Backup;
pub use kit::Kit;
pub use source::Source;
