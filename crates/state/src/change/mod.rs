//! A change to a node that works: what it moves, and the journal by which it is finished or taken back.

pub mod etcd_version;
mod journal;
mod moves;
pub mod removed;

pub use journal::Journal;
pub use moves::{Move, moves, workload_locator};
