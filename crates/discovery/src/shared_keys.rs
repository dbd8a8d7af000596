//! The keys that masters share, encrypted in the Secret `kubeadm-certs` as kubeadm does it.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use jiff::Timestamp;
use kadm_cluster::Api;
use kadm_components::rbac::{grant, rule};
use kadm_config::{CertificateKey, Cluster, GoDuration, documents::BootstrapToken};
use kadm_engine::{Error, Plan, Result, Run};
use serde_json::{Value, json};

use crate::{
    access::joiners,
    secret,
    tokens::{self, Issued},
};

const SECRET: &str = "kubeadm-certs";

pub fn generate_key() -> Result<CertificateKey> {
    Ok(CertificateKey(kadm_host::random()?))
}

/// Each key of the Secret, with the file that it holds.
fn shared_files(cluster: &Cluster) -> Vec<(String, Option<String>)> {
    let mut names = vec!["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"];
    let mut files = Vec::new();
    match &cluster.config.etcd.external {
        None => names.extend(["etcd/ca.crt", "etcd/ca.key"]),
        Some(etcd) => {
            let external = [
                ("external-etcd-ca.crt", &etcd.ca_file),
                ("external-etcd.crt", &etcd.cert_file),
                ("external-etcd.key", &etcd.key_file),
            ];
            files.extend(external.map(|(name, path)| (name.to_owned(), path.as_ref().map(ToString::to_string))));
        }
    }
    files.extend(names.into_iter().map(|name| (name.replace('/', "-"), Some(cluster.pki(name)))));
    files
}

fn cipher(key: &CertificateKey) -> Result<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, &key.0)
        .map(LessSafeKey::new)
        .map_err(|_| Error::input("the certificate key cannot be used"))
}

/// The nonce, then the ciphertext with its tag.
fn seal(key: &CertificateKey, mut content: Vec<u8>) -> Result<Vec<u8>> {
    let nonce = kadm_host::random::<NONCE_LEN>()?;
    let sealed = cipher(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut content);
    sealed
        .map(|()| [nonce.as_slice(), &content].concat())
        .map_err(|_| Error::input("the shared keys cannot be encrypted"))
}

/// Uploads the keys for two hours: the Secret belongs to a token that can do nothing but expire.
pub async fn upload(run: &Run, api: &Api, cluster: &Cluster, key: &CertificateKey, now: Timestamp) -> Result<()> {
    let description = Some("Proxy for managing TTL for the kubeadm-certs secret".into());
    let wanted = BootstrapToken {
        description,
        ttl: Some(GoDuration::hours(2)),
        usages: Vec::new(),
        groups: Vec::new(),
        ..Default::default()
    };
    let timer = Issued::new(&wanted, now)?;
    let mut data = Vec::new();
    let files = shared_files(cluster);
    for (name, path) in &files {
        let content = path.as_ref().map(|path| run.files.read(path)).transpose()?.flatten();
        data.push((name.as_str(), content.map(|content| seal(key, content)).transpose()?.unwrap_or_default()));
    }
    let run = run.replacing();
    run.apply_to(api, Plan::objects([timer.secret()])).await?;
    let owner = api.get::<Value>(&tokens::locator(timer.token.id()).path()).await?.unwrap_or_default();
    let mut keys = secret(SECRET, "Opaque", data);
    if let (Some(name), Some(uid)) = (owner["metadata"]["name"].as_str(), owner["metadata"]["uid"].as_str()) {
        keys["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}]);
    }
    let access = grant(
        Some("kube-system"),
        "kubeadm:kubeadm-certs",
        &[rule("", &["secrets"], &[SECRET], &["get"])],
        &[joiners()],
    );
    run.apply_to(api, Plan::objects([keys].into_iter().chain(access))).await.map(drop)
}
