//! An etcd that others run. With authentication on, its user may have no right but to the API server's keys.

use futures::future::join_all;
use kadm_config::{EtcdVersion, Master};
use kadm_host::Files;
use serde_json::Value;

use crate::{Result, connect};

pub struct Endpoint {
    pub url: String,
    /// The outcome of a read through the leader, as the API server makes them.
    pub read: Result<()>,
    pub version: Option<EtcdVersion>,
}

/// Asks each endpoint. A cluster whose etcd is its own has none.
pub async fn survey(files: &Files, master: &Master) -> Vec<Endpoint> {
    let Some(external) = &master.cluster.config.etcd.external else { return Vec::new() };
    let prefix = master.cluster.config.api_server.extra_args.get("etcd-prefix").unwrap_or("/registry");
    let key = format!("{}/health", prefix.trim_end_matches('/'));
    let ask = async |(index, url): (usize, &String)| {
        let client = connect::etcd_at(files, master, url);
        let status = async { client.as_ref().ok()?.status().await.ok()?.version.parse().ok() };
        let over_http = async {
            let http = connect::etcd_http_at(files, master, external.http_endpoints.get(index).unwrap_or(url)).ok()?;
            http.get::<Value>("/version").await.ok()??["etcdserver"].as_str()?.parse().ok()
        };
        let read = async { Ok(connect::etcd_at(files, master, url)?.read(&key).await?) };
        let (status, over_http, read) = tokio::join!(status, over_http, read);
        Endpoint { url: url.clone(), read, version: status.or(over_http) }
    };
    join_all(external.endpoints.iter().enumerate().map(ask)).await
}
