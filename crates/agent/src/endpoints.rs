//! Follows the cluster's list of control-plane nodes, and keeps it on the disk for a cold start.

use kadm_cluster::Api;
use kadm_plan::Result;
use kadm_state::endpoints::EndpointList;
use tokio::sync::watch;

use crate::{follow, shared::Shared};

/// Shows `take` the list on the disk, and then each new one.
pub async fn follow(shared: &Shared, api: impl Fn() -> Result<Api>, take: impl Fn(&EndpointList)) {
    let stored =
        EndpointList::load(&shared.run.machine.files).map_err(|error| tracing::warn!("{error}")).unwrap_or_default();
    take(&stored);
    let (publish, mut current) = watch::channel(stored);
    // An empty list would cut this node off for good.
    let read = |it: &_| Some(EndpointList::published(it)).filter(|it| !it.endpoints.is_empty());
    let listen = follow::config_map("following the control-plane nodes", api, EndpointList::locator(), read, publish);
    let keep = async {
        while current.changed().await.is_ok() {
            let list = current.borrow_and_update().clone();
            tracing::info!("the control-plane nodes are {:?}", list.endpoints);
            take(&list);
            if let Err(error) = shared.run.apply(list.plan()).await {
                tracing::warn!("{error}");
            }
        }
    };
    tokio::join!(listen, keep);
}
