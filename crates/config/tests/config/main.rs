//! Every test of the crate's interface, in one binary so that it is linked once.

#![expect(clippy::unwrap_used, reason = "A helper that cannot go on should fail the test that called it.")]

mod arguments;
mod flags;
mod inventory;
mod kubeconfig;
mod limits;
mod names;
mod network;
mod patches;
mod properties;
mod refusals;
mod saved_files;
mod secrets;
mod settings;
mod support;
