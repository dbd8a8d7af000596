//! The keys that masters share, encrypted in a Secret that belongs to a token and ends with it.

use std::collections::BTreeMap;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kadm_cluster::{Api, Locator};
use kadm_components::rbac::{grant, rule, user};
use kadm_config::{AbsolutePath, CertificateKey, Cluster, GoDuration, Master, TokenId, documents::BootstrapToken};
use kadm_engine::{Error, Kind, Plan, Result, Run, manifest};
use kadm_host::Files;
use serde_json::{Value, json};

use crate::{
    access::joiners,
    secret, secret_data,
    tokens::{self, Issued},
};

/// kubeadm's Secret, which every token may read.
const COMMON: &str = "kubeadm-certs";
/// The entry that holds the other files that the control plane reads, as JSON from path to base64.
const INPUTS: &str = "files.json";
pub const LIFETIME: GoDuration = GoDuration::hours(2);

/// Files by their paths.
pub type Shared = BTreeMap<String, Vec<u8>>;

pub fn generate_key() -> Result<CertificateKey> {
    Ok(CertificateKey(kadm_host::random()?))
}

fn own_secret(token: &TokenId) -> String {
    format!("kadm-keys-{token}")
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

/// The paths of the shared keys and certificates.
pub fn paths(cluster: &Cluster) -> impl Iterator<Item = String> + use<> {
    shared_files(cluster).into_iter().filter_map(|(_, path)| path)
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

fn open(key: &CertificateKey, sealed: &[u8]) -> Result<Vec<u8>> {
    let cipher = cipher(key)?;
    let opened = sealed.split_first_chunk().and_then(|(nonce, rest)| {
        let nonce = Nonce::assume_unique_for_key(*nonce);
        cipher.open_in_place(nonce, Aad::empty(), &mut rest.to_vec()).ok().map(|content| content.to_vec())
    });
    opened.ok_or_else(|| {
        Error::input("the certificate key does not open the shared keys")
            .remedy("use the key of the latest upload, or `kadm token create --control-plane --print-join-command`")
    })
}

/// The Secret's entries. A file that this master does not have, such as an external CA's key, is an empty one.
fn sealed(files: &Files, cluster: &Cluster, key: &CertificateKey) -> Result<Vec<(String, Vec<u8>)>> {
    let entry = |(name, path): (String, Option<String>)| {
        let content = path.map(|path| files.read(path)).transpose()?.flatten();
        Ok((name, content.map(|content| seal(key, content)).transpose()?.unwrap_or_default()))
    };
    shared_files(cluster).into_iter().map(entry).collect()
}

fn sealed_inputs(
    files: &Files,
    paths: impl IntoIterator<Item = String>,
    key: &CertificateKey,
) -> Result<(String, Vec<u8>)> {
    let encoded = |path: String| Ok((path.clone(), STANDARD.encode(files.read_input(&path)?)));
    let inputs = paths.into_iter().map(encoded).collect::<Result<Value>>()?;
    Ok((INPUTS.into(), seal(key, inputs.to_string().into())?))
}

/// Makes `objects` belong to a token's Secret, so that the cluster deletes them with it.
pub(crate) async fn owned_by(api: &Api, token: &TokenId, objects: &mut [Value]) -> Result<()> {
    let owner = api.get::<Value>(&tokens::locator(token).path()).await?.unwrap_or_default();
    if let (Some(name), Some(uid)) = (owner["metadata"]["name"].as_str(), owner["metadata"]["uid"].as_str()) {
        for object in objects {
            object["metadata"]["ownerReferences"] = json!([
                {"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}
            ]);
        }
    }
    Ok(())
}

fn secret_of(name: &str, data: &[(String, Vec<u8>)]) -> Value {
    secret(name, "Opaque", data.iter().map(|(name, content)| (name.as_str(), content.clone())))
}

/// Uploads the keys as kubeadm does. Their token can do nothing but expire.
pub async fn upload(run: &Run, api: &Api, cluster: &Cluster, key: &CertificateKey, now: Timestamp) -> Result<()> {
    let description = Some("Proxy for managing TTL for the kubeadm-certs secret".into());
    let wanted = BootstrapToken {
        description,
        ttl: Some(LIFETIME),
        usages: Vec::new(),
        groups: Vec::new(),
        ..Default::default()
    };
    let (timer, run) = (Issued::new(&wanted, now)?, run.replacing());
    let mut data = sealed(&run.files, cluster, key)?;
    // kubeadm leaves other files to the user, who has never seen those that kadm made.
    let own: Vec<_> =
        run.files.list(kadm_config::layout::SUPPLY_DIR)?.iter().map(|path| path.display().to_string()).collect();
    if !own.is_empty() {
        data.push(sealed_inputs(&run.files, own, key)?);
    }
    let mut keys = [secret_of(COMMON, &data)];
    run.apply_to(api, Plan::objects([timer.secret()])).await?;
    owned_by(api, timer.token.id(), &mut keys).await?;
    let read = rule("", &["secrets"], &[COMMON], &["get"]);
    let access = grant(Some("kube-system"), "kubeadm:kubeadm-certs", &[read], &[joiners()]);
    run.apply_to(api, Plan::objects(keys.into_iter().chain(access))).await.map(drop)
}

/// The objects that give one token, and no other, the keys and the files that the control plane reads.
pub fn offer(files: &Files, master: &Master, token: &TokenId, key: &CertificateKey) -> Result<Vec<Value>> {
    let (name, mut data) = (own_secret(token), sealed(files, &master.cluster, key)?);
    data.push(sealed_inputs(files, manifest::inputs(files, master)?, key)?);
    let read = rule("", &["secrets"], &[&name], &["get"]);
    let access = grant(Some("kube-system"), &name, &[read], &[user(&format!("system:bootstrap:{token}"))]);
    Ok(access.into_iter().chain([secret_of(&name, &data)]).collect())
}

/// Fetches and opens what was offered to `token`, or without one what kubeadm's way has uploaded.
pub async fn download(api: &Api, cluster: &Cluster, token: Option<&TokenId>, key: &CertificateKey) -> Result<Shared> {
    let name = token.map_or(COMMON.into(), own_secret);
    let secret = match api.get::<Value>(&Locator::system("Secret", &name).path()).await {
        Ok(Some(secret)) => secret,
        Err(error) if error.code() != Some(403) => return Err(error.into()),
        _ => {
            return Err(Error::new(
                Kind::Cluster,
                format!("the shared keys ({name}) were not uploaded, or have expired"),
            )
            .remedy("on a master, run `kadm token create --control-plane --print-join-command`"));
        }
    };
    let data = secret_data(&secret);
    let entry =
        |name: &str| data.get(name).filter(|sealed| !sealed.is_empty()).map(|sealed| open(key, sealed)).transpose();
    let inputs: BTreeMap<AbsolutePath, String> =
        entry(INPUTS)?.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let decoded = |(path, text): (AbsolutePath, String)| Some((path.to_string(), STANDARD.decode(text).ok()?));
    let mut shared: Shared = inputs.into_iter().filter_map(decoded).collect();
    for (name, path) in shared_files(cluster) {
        shared.extend(path.zip(entry(&name)?));
    }
    Ok(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_opens_what_was_sealed() {
        let (key, other) = (CertificateKey([1; 32]), CertificateKey([2; 32]));
        let sealed = seal(&key, b"secret".into()).unwrap();
        assert_eq!(open(&key, &sealed).unwrap(), b"secret");
        assert!(open(&other, &sealed).is_err());
        assert!((0..sealed.len()).all(|length| open(&key, &sealed[..length]).is_err()));
    }
}
