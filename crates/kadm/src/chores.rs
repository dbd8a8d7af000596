//! What the agent does for other phases without being asked.

use kadm_agent::persist;
use kadm_discovery::directory;
use kadm_engine::{Run, connect, record::Record};

pub async fn run(run: &Run, record: &Record) {
    let Some(master) = record.master().map(|record| &record.master) else { return };
    let api = || connect::as_agent(&run.files, master);
    persist("keeping the lists of masters and tokens", async || directory::keep(run, &api()?, master).await).await;
}
