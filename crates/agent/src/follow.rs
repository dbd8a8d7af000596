//! Follows what one ConfigMap says.

use k8s_openapi::api::core::v1::ConfigMap;
use kadm_cluster::Api;
use kadm_plan::{Locator, Result};
use tokio::sync::watch;

use crate::duty::persist;

/// Publishes each new thing that `read` finds in it. While the object is absent or spoilt, the last one stands.
pub async fn config_map<T: Clone + PartialEq>(
    what: &str,
    api: impl Fn() -> Result<Api>,
    locator: Locator,
    read: impl Fn(&ConfigMap) -> Option<T>,
    publish: watch::Sender<T>,
) {
    let look = |found: Vec<&Option<T>>| {
        if let Some(Some(new)) = found.first() {
            publish.send_if_modified(|known| std::mem::replace(known, new.clone()) != *known);
        }
    };
    persist(what, async || Ok(api()?.watch(&locator.selection(), |it| read(&it), look).await.map(drop)?)).await;
}
