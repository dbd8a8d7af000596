//! Kubernetes and etcd clients.
//!
//! This crate is internal to kadm. It reads no proxy setting, so none can reroute it. kube itself follows a
//! kubeconfig's `exec` and `tokenFile`, and reads the system's CAs.

mod api;
mod connect;
mod error;
pub mod etcd;
mod watch;

pub use api::Api;
pub use connect::{Credentials, Trust};
pub use error::{Error, Result};
