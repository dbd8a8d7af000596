//! Gets a node its own certificate. kadm asks for it in the kubelet's place, so a refusal comes before any change.

use base64::{Engine, engine::general_purpose::STANDARD};
use kadm_cluster::{Api, Locator};
use kadm_components::certificates::kubelet_profile;
use kadm_config::{
    Node,
    documents::KeyAlgorithm,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_engine::{Error, Kind, Progress, Result, Run};
use kadm_pki::{PrivateKey, signing_request};
use serde_json::{Value, json};

/// `blank` with the kubelet's certificate and key in it. A dry run asks for nothing, and gives `blank` back.
pub async fn enrol(run: &Run, api: &Api, node: &Node, blank: Kubeconfig) -> Result<Kubeconfig> {
    if run.dry_run {
        return Ok(blank);
    }
    let (profile, key) = (kubelet_profile(&node.name), PrivateKey::generate(KeyAlgorithm::EcdsaP256)?);
    let name = format!("node-csr-{}", kadm_config::hex(&kadm_host::random::<12>()?));
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": name},
        "spec": {
            "request": STANDARD.encode(signing_request(&profile, &key)?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    let locator = Locator::of(&request);
    api.post::<Value>(&locator.collection(), &request).await?;
    let refusal = |request: &Value| {
        let mut conditions = request["status"]["conditions"].as_array()?.iter();
        Some(
            conditions.find(|condition| condition["type"] == "Denied" || condition["type"] == "Failed")?["message"]
                .to_string(),
        )
    };
    run.watch("the node's certificate", node.timeouts.tls_bootstrap.0, api, &locator.selection(), |requests| {
        match requests {
            [request] if request["status"]["certificate"].is_string() || refusal(request).is_some() => Progress::Done,
            [request] if request["status"]["conditions"].is_array() => Progress::Pending(format!(
                "{name} is approved but not signed; with an external CA, place a kubelet.conf here first"
            )),
            _ => Progress::Pending(format!(
                "{name} is not approved; check the controller manager, or run `kubectl certificate approve {name}`"
            )),
        }
    })
    .await?;
    let answered = api.get::<Value>(&locator.path()).await?.unwrap_or_default();
    let certificate =
        answered["status"]["certificate"].as_str().and_then(|text| String::from_utf8(STANDARD.decode(text).ok()?).ok());
    let certificate = certificate
        .ok_or_else(|| Error::new(Kind::Cluster, "the node's certificate was denied").details(refusal(&answered)))?;
    Ok(Kubeconfig {
        user_name: profile.common_name,
        certificate: Some(Source::Inline(certificate)),
        key: Some(Source::Inline(key.pem().into())),
        ..blank
    })
}
