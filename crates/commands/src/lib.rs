//! What each command does of its own: it works out what the node should be, or asks a question.
//!
//! This crate is internal to kadm. It takes typed requests and gives data. It reads no flag, and prints nothing.

pub mod address;
pub mod apply;
mod assets;
pub mod bug_report;
pub mod bundle;
pub mod certs;
pub mod config;
pub mod doctor;
pub mod etcd;
pub mod export;
pub mod init;
pub mod inventory;
pub mod join;
pub mod node;
pub mod plan;
pub mod render;
pub mod reset;
pub mod role;
pub mod rollout;
pub mod rotate;
pub mod selfhost;
mod session;
pub mod settings;
pub mod status;
pub mod steps;
mod subject;
mod this;
pub mod token;
pub mod upgrade;

pub use session::{Persona, Session, Source};
