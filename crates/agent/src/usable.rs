//! Whether a change could be undone through an API server. One can be ready and still lock everybody out.

use std::time::Duration;

use kadm_cluster::{Locator, Patch};
use kadm_config::{Component, layout};
use kadm_engine::connect;
use serde_json::json;

use crate::shared::Shared;

/// An undo takes an administrator who can write, and a kubelet that can see its pods. Nothing is stored.
pub async fn check(shared: &Shared, port: u16) -> Result<(), String> {
    let server = format!("https://127.0.0.1:{port}");
    // An identity whose file the operator has taken away says nothing about the server.
    let client = |path| Some(connect::at(&shared.run.files, path, &server).ok()?.with_deadline(Duration::from_secs(3)));
    if let Some(kubelet) = client(layout::KUBELET_CONF) {
        let pods = format!("/api/v1/pods?limit=1&fieldSelector=spec.nodeName%3D{}", shared.node);
        kubelet.bytes(&pods).await.map_err(|error| format!("it locks the kubelet out: {error}"))?;
    }
    if let Some(administrator) = client(layout::ADMIN_CONF) {
        let path = format!("{}?dryRun=All", Locator::system("ConfigMap", "kubeadm-config").path());
        match administrator.patch(&path, Patch::Merge, &json!({"metadata": {"annotations": {"kadm/check": ""}}})).await
        {
            Err(error) if error.code() != Some(404) => {
                return Err(format!("it takes no write from an administrator: {error}"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Fails only for a fault that the standby does not have, and that is therefore the primary's own.
pub async fn no_worse_than_standby(shared: &Shared, port: u16) -> Result<(), String> {
    match check(shared, port).await {
        Err(fault) if check(shared, Component::ApiServer.standby_port()).await.is_ok() => Err(fault),
        _ => Ok(()),
    }
}
