//! The calls that automation makes, through a link named `kubeadm`.
//!
//! A cluster is slow to make, so each also proves a feature that this caller's users rely on.

mod cluster_api;
mod kind;
mod kubespray;
mod minikube;
