//! Approves the requests of kubelets for serving certificates.
//!
//! The cluster's CA signs these, so one for the wrong name could pose as another node or as the API. A kubelet writes
//! its own Node's addresses, so it is not enough that they are listed there.

use std::time::Duration;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Request;
use kadm_cluster::Api;
use kadm_components::certificates::{self, kubelet_profile};
use kadm_config::{ControlPlane, DnsName, Host, San};
use kadm_plan::{
    Metadata, Result, Selection,
    nodes::{self, Node},
};
use serde_json::json;

const USAGES: [&str; 3] = ["digital signature", "key encipherment", "server auth"];
/// A request can come before its Node has its addresses.
const SECOND_LOOK: Duration = Duration::from_secs(5);

fn names_of(node: &Node) -> impl Iterator<Item = San> {
    let addresses = node.status.iter().flat_map(|it| it.addresses.iter().flatten()).map(|it| it.address.as_str());
    addresses.chain([node.name()]).filter_map(|name| name.parse().ok().map(San::Host))
}

/// Whether a name leads to the API, or to something else that is no node.
fn is_reserved(control_plane: &ControlPlane, san: &San) -> bool {
    let own = [San::from(control_plane.api.ip()), control_plane.node.name.clone().into()];
    let api = certificates::leaves(control_plane).into_iter().find(|leaf| leaf.stem == "apiserver");
    let networking = &control_plane.cluster.config.networking;
    let ranges = networking.service_subnet.iter().chain(networking.pod_subnet.iter().flat_map(|pods| pods.iter()));
    (!own.contains(san) && api.is_some_and(|api| api.profile.sans.contains(san)))
        || match san {
            San::Host(Host::Address(address)) => {
                address.is_loopback() || { ranges }.any(|range| range.contains(address))
            }
            San::Host(Host::Name(name)) => {
                let name = name.as_str();
                name == "localhost" || name.ends_with(".svc") || name.ends_with(&format!(".{}", networking.dns_domain))
            }
            San::Wildcard(_) => true,
        }
}

/// Why a request is not to be approved.
fn objection(control_plane: &ControlPlane, Request { spec, .. }: &Request, nodes: &[Node]) -> Option<String> {
    let name = spec.username.as_ref().and_then(|user| user.strip_prefix("system:node:")?.parse::<DnsName>().ok());
    let Some(name) = name.filter(|_| spec.groups.iter().flatten().any(|group| group == "system:nodes")) else {
        return Some("a node did not make it".into());
    };
    let Ok(asked) = kadm_pki::requested_profile(&String::from_utf8_lossy(&spec.request.0)) else {
        return Some("it cannot be read, or asks for a name that is no host's".into());
    };
    let wanted = kubelet_profile(&name);
    if (&asked.common_name, &asked.organizations) != (&wanted.common_name, &wanted.organizations) {
        return Some(format!("its subject is not that of {name}"));
    }
    if asked.sans.is_empty() || !spec.usages.iter().flatten().all(|usage| USAGES.contains(&usage.as_str())) {
        return Some("it is not for a server".into());
    }
    let is_own = |node: &&Node| node.name() == name.as_str();
    let foreign = asked.sans.iter().find(|san| {
        let mut claimants = nodes.iter().filter(|node| names_of(node).any(|claimed| claimed == **san)).peekable();
        claimants.peek().is_none() || !claimants.all(|node| is_own(&node)) || is_reserved(control_plane, san)
    });
    foreign.map(|san| format!("{san} is not {name}'s alone"))
}

/// Approves until the watch is lost. A request that it objects to stays pending, for a person to judge.
pub async fn approve(api: &Api, control_plane: &ControlPlane) -> Result<()> {
    let (publish, mut pending) = tokio::sync::watch::channel(Vec::new());
    let all = Selection::of::<Request>().with_field("spec.signerName", "kubernetes.io/kubelet-serving");
    let open = |request: Request| {
        Some(request).filter(|it| it.status.as_ref().is_none_or(|status| status.conditions.is_none()))
    };
    let listen =
        api.watch(&all, open, |requests| drop(publish.send_replace(requests.into_iter().flatten().cloned().collect())));
    let judge = async {
        let mut pause = Duration::MAX;
        loop {
            let is_news = tokio::time::timeout(pause, pending.changed()).await.is_ok();
            let requests = pending.borrow_and_update().clone();
            pause = match (requests.is_empty(), is_news) {
                (true, _) => Duration::MAX,
                (false, true) => SECOND_LOOK,
                (false, false) => pause.saturating_mul(2),
            };
            let nodes = if requests.is_empty() { Vec::new() } else { api.list(&nodes::all()).await? };
            for request in requests {
                let name = request.name();
                if let Some(objection) = objection(control_plane, &request, &nodes) {
                    tracing::warn!("the request {name} is not approved: {objection}");
                    continue;
                }
                let approved = json!({"type": "Approved", "status": "True", "reason": "KadmApproved", "message": "The names are the node's own."});
                let patch = request.unless_changed(json!({"status": {"conditions": [approved]}}));
                match api.patch_subresource(&Selection::of::<Request>().named(name), "approval", &patch).await {
                    // Another control-plane node has been quicker.
                    Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                    outcome => outcome.map(|()| tracing::info!("approved the serving certificate request {name}"))?,
                }
            }
        }
    };
    tokio::select! { lost = listen => Ok(lost.map(drop)?), failed = judge => failed }
}

#[cfg(test)]
mod tests {
    use kadm_config::{Documents, Facts, Surroundings, Version, documents::KeyAlgorithm, patch::Patches};
    use kadm_pki::{PrivateKey, Profile, signing_request};

    use super::*;

    #[test]
    fn only_a_nodes_own_names_are_approved() {
        let surroundings = Surroundings { host_name: "cp1".into(), ..Surroundings::default() };
        let addresses = vec![[10, 0, 0, 1].into()];
        let facts = Facts { addresses, kubelet_version: Some(Version::new(34, 0)), surroundings, ..Facts::default() };
        let (control_plane, _) = Documents::default().control_plane(&facts, Patches::default()).unwrap();
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let node = |name: &str, addresses: &[&str]| {
            let addresses: Vec<_> = addresses.iter().map(|address| json!({"address": address})).collect();
            serde_json::from_value(json!({"metadata": {"name": name}, "status": {"addresses": addresses}})).unwrap()
        };
        let claims = ["10.0.0.2", "10.0.0.1", "cp1", "10.96.0.1", "kubernetes.default", "127.0.0.1", "a.b.svc"];
        let nodes = [node("cp1", &["10.0.0.1"]), node("w1", &claims)];
        let judge = |user: &str, subject: &str, sans: &[&str], usage: &str| {
            let sans = sans.iter().map(|san| san.parse().unwrap()).collect();
            let pem = signing_request(&Profile { sans, ..kubelet_profile(&subject.parse().unwrap()) }, &key).unwrap();
            let spec = json!({"username": user, "groups": ["system:nodes"], "usages": [usage], "request": k8s_openapi::ByteString(pem.into())});
            objection(&control_plane, &serde_json::from_value(json!({"spec": spec})).unwrap(), &nodes).is_none()
        };
        assert!(judge("system:node:w1", "w1", &["w1", "10.0.0.2"], "server auth"));
        for stolen in claims[1..].iter().chain(&["10.0.0.3", "*.w1"]) {
            assert!(!judge("system:node:w1", "w1", &["w1", stolen], "server auth"), "{stolen}");
        }
        assert!(!judge("system:node:cp1", "w1", &["w1"], "server auth"));
        assert!(!judge("alice", "w1", &["w1"], "server auth"));
        assert!(!judge("system:node:w1", "w1", &["w1"], "client auth"));
    }
}
