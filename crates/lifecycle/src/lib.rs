//! A running node: its status, its adoption and its reset.
//!
//! This crate is internal to kadm. It builds no node; it starts from one that exists.

pub mod adopt;
pub mod reset;
pub mod status;
