//! Gets a worker its own certificate. kadm asks for it in the kubelet's place, so a refusal comes before any change.

use std::net::SocketAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kadm_components::certificates::kubelet_profile;
use kadm_config::{Endpoint, documents::KeyAlgorithm, kubeconfig::Kubeconfig, layout};
use kadm_pki::{PrivateKey, signing_request};
use kadm_plan::{Client, Error, Kind, Locator, Observed, Plan, Progress, Result, Selection, Step, Wait, plan};
use kadm_state::{
    Invitation, NodeSpec, keystore,
    record::{Role, WorkerRecord},
};
use serde_json::json;

fn invited(spec: &NodeSpec) -> Option<(&WorkerRecord, &Invitation)> {
    if let Role::Worker(worker) = &spec.record.role { Some((worker, spec.invitation()?)) } else { None }
}

/// An earlier run, or the keeper of an external CA, may have left a certificate that will do.
fn has_certificate(worker: &WorkerRecord, invitation: &Invitation, seen: &Observed) -> bool {
    let own = keystore::valid_identity(seen, layout::KUBELET_CONF, &invitation.ca, seen.now);
    own.is_some_and(|own| own.first().profile.common_name == kubelet_profile(&worker.node.name).common_name)
}

fn request_of(seen: &Observed) -> Result<(Locator, PrivateKey)> {
    let name = format!("node-csr-{}", kadm_config::hex(&seen.random("the request's name")?[..12]));
    Ok((
        Selection::of::<CertificateSigningRequest>().named(name),
        seen.key(layout::KUBELET_CONF, KeyAlgorithm::EcdsaP256)?,
    ))
}

fn certificate(seen: &Observed, request: &Locator) -> Result<std::result::Result<String, String>> {
    let status =
        seen.get_as::<CertificateSigningRequest>(Client::Joiner, request)?.and_then(|it| it.status).unwrap_or_default();
    if let Some(refusal) = status.conditions.iter().flatten().find(|it| it.type_ == "Denied" || it.type_ == "Failed") {
        return Err(Error::new(Kind::Cluster, "the node's certificate was denied").details(&refusal.message));
    }
    let name = &request.name;
    Ok(status.certificate.map(|pem| String::from_utf8_lossy(&pem.0).into_owned()).ok_or_else(|| {
        match status.conditions {
            Some(_) => {
                format!("{name} is approved but not signed; with an external CA, place a kubelet.conf here first")
            }
            None => format!(
                "{name} is not approved; check the controller manager, or run `kubectl certificate approve {name}`"
            ),
        }
    }))
}

pub fn request(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some((worker, _)) = invited(spec).filter(|(worker, invitation)| !has_certificate(worker, invitation, seen))
    else {
        return Ok(Plan::default());
    };
    let (locator, key) = request_of(seen)?;
    let object = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": locator.name},
        "spec": {
            "request": STANDARD.encode(signing_request(&kubelet_profile(&worker.node.name), &key)?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    let watched = locator.selection();
    let is_signed = Wait::new("the node's certificate", worker.node.timeouts.tls_bootstrap.0, move |seen| {
        Ok(Progress::unless(certificate(seen, &locator)?.err()))
    });
    Ok(Step::As(Client::Joiner, plan![Step::Created(object), is_signed.watching(watched)]).into())
}

/// The cluster's CA, the list of control-plane nodes and `kubelet.conf`.
pub fn credentials(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some((worker, invitation)) = invited(spec) else { return Ok(Plan::default()) };
    let (WorkerRecord { cluster, node, proxy_port, .. }, ca, mut plan) = (worker, &invitation.ca, Plan::default());
    let client_ca =
        cluster.kubelet.0["authentication"]["x509"]["clientCAFile"].as_str().filter(|path| *path != invitation.ca_path);
    for path in [invitation.ca_path.as_str()].into_iter().chain(client_ca) {
        plan.push(match keystore::bundle(seen, path)? {
            None => Step::certificate(path, ca.pem()).into(),
            Some(old) if path == invitation.ca_path && old.pinned(&ca.pins()).is_none() => {
                return Err(keystore::refusal(path)("it is another cluster's CA"));
            }
            Some(_) => keystore::made_legible(seen, [path.into()]),
        });
    }
    plan.push(proxy_port.map(|_| invitation.endpoints.plan()));
    let route = |config: Kubeconfig| match proxy_port {
        Some(port) => Kubeconfig {
            server: Endpoint::from(SocketAddr::from((layout::PROXY_ADDRESS, *port))).url(),
            tls_server_name: Some(layout::API_SERVER_NAME.into()),
            ..config
        },
        // A stranded worker takes the server that the cluster names now.
        None if !spec.converges && spec.record.finished => Kubeconfig { server: invitation.server.clone(), ..config },
        None => config,
    };
    if has_certificate(worker, invitation, seen) {
        let config = keystore::kubeconfig(seen, layout::KUBELET_CONF)?;
        plan.push(
            Some(route(config.clone()))
                .filter(|new| *new != config)
                .map(|new| Step::secret(layout::KUBELET_CONF, new.to_yaml())),
        );
        return Ok(plan.tightened(cluster));
    }
    let (request, key) = request_of(seen).map(|(request, key)| (request, key.pem().to_owned()))?;
    let (user, node) = (kubelet_profile(&node.name).common_name, node.clone());
    let config = route(Kubeconfig::new(&cluster.config.cluster_name, invitation.server.clone(), ca.pem(), &user));
    let signed = Step::later(move |seen| {
        let certificate = certificate(seen, &request)?.map_err(|cause| Error::new(Kind::Cluster, cause))?;
        keystore::in_kubelets_store(&node, config.clone().with_client(certificate, &key))
    });
    Ok(plan.tightened(cluster).then(signed))
}
