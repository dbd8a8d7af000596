//! Phase: the pivot to a self-hosted control plane, and the ways back.
//!
//! This crate is internal to kadm. It moves primaries; the agent's standbys serve meanwhile, and would go on serving if
//! the command were killed.

pub mod change;
pub mod founder;
pub mod newcomer;
mod pivot;
mod recover;
mod standbys;
mod way_back;
mod workloads;

use kadm_engine::{
    Result, Run,
    record::{MasterRecord, Record, Role},
};
pub use pivot::{check, pivot};
pub use recover::recover;
pub use way_back::undo;
pub use workloads::{follow_masters, leave};

async fn remember(run: &Run, record: &MasterRecord, self_hosted: bool) -> Result<()> {
    let mut record = MasterRecord { self_hosted, ..record.clone() };
    record.master.cluster.kadm.self_host = self_hosted;
    run.apply(Record { finished: true, role: Role::Master(record.into()) }.plan()).await.map(drop)
}
