//! Plans, their executor, events, waits and their causes, and what phases and the agent store.
//!
//! This crate is internal to kadm. It knows no phase, and prints nothing.

pub mod agent;
pub mod cause;
pub mod connect;
mod error;
pub mod etcd_data;
mod event;
mod execute;
pub mod expiry;
pub mod external_etcd;
pub mod keystore;
pub mod known_good;
pub mod manifest;
pub mod masters;
pub mod pending;
mod plan;
mod probe;
pub mod quorum;
pub mod record;
pub mod replicas;
pub mod rollout;
pub mod routes;
mod run;
pub mod stored;
pub mod usable;
mod wait;

pub use error::{Error, Failure, Kind, Result};
pub use event::{Action, Event, Reporter};
pub use execute::{difference, difference_with};
pub use plan::{Plan, Step};
pub use probe::Probe;
pub use run::Run;
pub use wait::Progress;
