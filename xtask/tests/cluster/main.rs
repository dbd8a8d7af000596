//! kadm's clusters, on real kubelets, runtimes, etcd and API servers.
#![cfg(feature = "lab")]

mod adoption;
mod apply;
mod as_planned;
mod assets;
mod backup;
mod causes;
mod certificates;
mod comeback;
mod etcd_versions;
mod first_cluster;
mod handover;
mod hardened;
mod high_availability;
mod install;
mod inventory;
mod joining;
mod masters;
mod operator;
mod secrets;
mod security;
mod stock;
mod stored;
mod support;
mod sweep;
mod upgrade;
mod vm;
