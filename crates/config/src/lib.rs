//! kubeadm's file formats in, one validated model out.
//!
//! This crate is internal to kadm. It knows nothing of the machine or the cluster: bytes and [`Facts`] are passed in.

mod component_config;
mod defaults;
#[macro_use]
pub mod documents;
mod hardened;
mod input;
pub mod inventory;
pub mod kubeconfig;
pub mod layout;
mod logins;
mod model;
pub mod patch;
mod problem;
mod redact;
pub mod release;
pub mod removed_flags;
mod resolve;
mod schema;
mod shape;
pub mod supplies;
mod validate;
mod values;
pub mod yaml;

pub use component_config::{CgroupDriver, KubeletConfig, ProxyConfig};
pub use defaults::{example, migrate};
pub use input::{Documents, Input, Kind, Override, Strictness};
pub use logins::{Login, Logins, SecretText};
pub use model::{Cluster, Component, Master, Node, Runs, Surroundings};
pub use problem::{At, Problem, Problems};
pub use redact::{HIDDEN, SECRET_WORDS, redact, redact_difference, redact_variable};
pub use resolve::Facts;
pub use schema::json_schema;
pub use values::*;
