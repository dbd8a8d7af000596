//! Follows the cluster's list of masters, and keeps it on the disk for a cold start.

use std::ops::ControlFlow;

use kadm_cluster::Api;
use kadm_engine::{Result, masters::MasterList};
use tokio::sync::watch;

use crate::{persist, shared::Shared};

/// Shows `take` the list on the disk, and then each new one.
pub async fn follow(shared: &Shared, api: impl Fn() -> Result<Api>, take: impl Fn(&MasterList)) {
    let stored = MasterList::load(&shared.run.files).map_err(|error| tracing::warn!("{error}")).unwrap_or_default();
    take(&stored);
    let (publish, mut current) = watch::channel(stored);
    let listen = persist("following the masters", async || {
        let look = |found: &[&serde_json::Value]| {
            // An empty list would cut this node off for good.
            if let Some(list) = found.first().map(|it| MasterList::published(it)).filter(|it| !it.masters.is_empty()) {
                publish.send_if_modified(|known| std::mem::replace(known, list) != *known);
            }
            ControlFlow::<()>::Continue(())
        };
        Ok(api()?.watch(&MasterList::locator().selection(), look).await?)
    });
    let keep = async {
        while current.changed().await.is_ok() {
            let list = current.borrow_and_update().clone();
            tracing::info!("the masters are {:?}", list.masters);
            take(&list);
            if let Err(error) = shared.run.apply(list.plan()).await {
                tracing::warn!("{error}");
            }
        }
    };
    tokio::join!(listen, keep);
}
