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
mod data_loss;
mod etcd_versions;
mod first_cluster;
mod handover;
mod hardened;
mod high_availability;
mod install;
mod interrupted;
mod inventory;
mod joining;
mod members;
mod operator;
mod reports;
mod secrets;
mod security;
mod starvation;
mod staying_alive;
mod stock;
mod stored;
mod support;
mod sweep;
mod trust;
mod upgrade;
mod vm;
