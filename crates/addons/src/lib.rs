//! Phase: kube-proxy, CoreDNS and the user's own manifests.
//!
//! This crate is internal to kadm. It leaves the pod network to the user.

pub mod assets;
mod change;
pub mod coredns;
mod create;
pub mod kube_proxy;
mod objects;

pub use change::{change, running_image, upgrade};
pub use create::{create, wanted};
pub use objects::images;
