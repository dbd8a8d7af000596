//! kadm as a stand-in for kubeadm, with the real kubeadm as the oracle. See `docs/kubeadm.md`.
#![cfg(feature = "lab")]

mod callers;
mod cases;
mod compare;
mod credentials;
mod deliberate;
mod external_ca;
mod files;
mod help;
mod meaning;
mod objects;
mod rootless;
mod support;
