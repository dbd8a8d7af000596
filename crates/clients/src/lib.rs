//! This node's clients for the API, etcd, the agent and the components, made from its files.
//!
//! This crate is internal to kadm. It asks, and changes nothing.

pub mod agent;
pub mod connect;
pub mod etcd;
mod probe;
pub mod usable;

pub use probe::Probe;
