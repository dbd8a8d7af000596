//! A running node: its status, its adoption, its place in etcd, its backups and its reset.
//!
//! This crate is internal to kadm. It builds no node; it starts from one that exists.

pub mod adopt;
pub mod backup;
pub mod defrag;
pub mod guard;
pub mod membership;
pub mod reset;
pub mod status;
