//! What the cluster publishes about itself: the `cluster-info` ConfigMap and the `clusterinfo` Secret.

use std::net::SocketAddr;

use jiff::Timestamp;
use kadm_cluster::{Api, Locator, Patch};
use kadm_config::{
    Endpoint,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_engine::{Plan, Result, Run, Step};
use kadm_pki::Bundle;
use serde_json::{Value, json};

use crate::{jws, secret, secret_data, tokens};

pub(crate) const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";

pub(crate) fn config_map() -> Locator {
    Locator::new("v1", "ConfigMap", Some("kube-public"), "cluster-info")
}

pub(crate) fn discovery_secret() -> Locator {
    Locator::system("Secret", "clusterinfo")
}

pub async fn exists(api: &Api) -> Result<bool> {
    Ok(api.get::<Value>(&config_map().path()).await?.is_some())
}

/// Both objects, without what depends on the tokens.
pub fn objects(ca: &Bundle, endpoint: &Endpoint) -> [Value; 2] {
    let kubeconfig =
        Kubeconfig { server: endpoint.url(), authority: Some(Source::Inline(ca.pem())), ..Kubeconfig::default() };
    let metadata = json!({"name": "cluster-info", "namespace": "kube-public"});
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"kubeconfig": kubeconfig.to_yaml()}}),
        secret(
            "clusterinfo",
            "Opaque",
            [("ca.pem", ca.pem().into()), ("endpoint-list.json", json!([endpoint.url()]).to_string().into())],
        ),
    ]
}

/// Brings the signatures and the token map in line with the tokens that exist.
pub async fn follow_tokens(run: &Run, api: &Api, now: Timestamp) -> Result<()> {
    run.converge(api, async || plan(api, None, now).await).await.map(drop)
}

/// The masters that joiners are sent to, and those that they may have been sent to before.
pub(crate) struct Servers {
    pub living: Vec<SocketAddr>,
    pub former: Vec<SocketAddr>,
}

impl Servers {
    /// `cluster-info`'s kubeconfig, moved off a master that is down. A server that an operator put there stays.
    fn moved(&self, kubeconfig: &str) -> Option<String> {
        let config = Kubeconfig::parse("cluster-info", kubeconfig.as_bytes()).ok()?;
        let is_among = |list: &[SocketAddr]| list.iter().any(|it| Endpoint::from(*it).url() == config.server);
        let server =
            Endpoint::from(*self.living.first().filter(|_| is_among(&self.former) && !is_among(&self.living))?);
        Some(Kubeconfig { server: server.url(), ..config }.to_yaml())
    }
}

/// The patches that both objects need. A version in each keeps two writers from dropping each other's token.
pub(crate) async fn plan(api: &Api, servers: Option<&Servers>, now: Timestamp) -> Result<Plan> {
    let published =
        (api.get::<Value>(&config_map().path()).await?, api.get::<Value>(&discovery_secret().path()).await?);
    let live: Vec<_> = tokens::list(api).await?.into_iter().filter(|token| token.is_live(now)).collect();
    let mut plan = Plan::default();
    let mut patch = |locator, object: &Value, data: Value| {
        if data.as_object().into_iter().flatten().any(|(key, value)| object["data"][key] != *value) {
            let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "data": data});
            plan.push(Step::Patched(locator, Patch::Merge, patch));
        }
    };
    if let Some(info) = &published.0 {
        let current = info["data"]["kubeconfig"].as_str().unwrap_or_default();
        let kubeconfig = servers.and_then(|servers| servers.moved(current)).unwrap_or(current.into());
        let keys = info["data"].as_object().into_iter().flat_map(|data| data.keys());
        let old = keys.filter(|key| key.starts_with(SIGNATURE_PREFIX)).map(|key| (key.clone(), Value::Null));
        let signers = live.iter().filter(|token| token.signs()).map(|issued| &issued.token);
        let new = signers
            .map(|token| (format!("{SIGNATURE_PREFIX}{}", token.id()), jws::detached(token, &kubeconfig).into()));
        patch(config_map(), info, old.chain(new).chain([("kubeconfig".into(), kubeconfig.as_str().into())]).collect());
    }
    if let Some(existing) = &published.1 {
        let workers = live.iter().filter(|token| token.joins_workers());
        let map: Value = workers.map(|issued| (issued.token.id().as_str(), issued.token.secret())).collect();
        let urls = servers.map(|it| it.living.iter().map(|address| Endpoint::from(*address).url()).collect::<Value>());
        let entries = [("token-map.json", map)].into_iter().chain(urls.map(|urls| ("endpoint-list.json", urls)));
        let data = secret("", "", entries.map(|(key, json)| (key, json.to_string().into())))["data"].take();
        patch(discovery_secret(), existing, data);
    }
    Ok(plan)
}

/// The endpoints that a joiner should try. A cluster that kubeadm built lists none.
pub async fn endpoints(api: &Api) -> Result<Vec<Endpoint>> {
    let secret = api.get::<Value>(&discovery_secret().path()).await?.unwrap_or_default();
    let urls = secret_data(&secret)
        .get("endpoint-list.json")
        .and_then(|json| serde_json::from_slice::<Vec<String>>(json).ok());
    Ok(urls.unwrap_or_default().iter().filter_map(|url| Endpoint::from_url(url).ok()).collect())
}
