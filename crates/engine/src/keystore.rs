//! Keys and certificates on this node's disk. Every error names its file.

use std::fmt::Display;

use kadm_components::{
    Situation,
    certificates::{Ca, SIGNER_FILE},
};
use kadm_config::{Cluster, Component, Master};
use kadm_host::Files;
use kadm_pki::{Authority, Bundle, PrivateKey};

use crate::{Error, Plan, Result};

/// Turns a fault in a file into a refusal.
pub fn refusal<E: Display>(path: &str) -> impl FnOnce(E) -> Error {
    move |cause| {
        Error::input(format!("{path}: {cause}"))
            .remedy("put the right file there, or move this one away; kadm never replaces it")
    }
}

pub fn bundle(files: &Files, path: &str) -> Result<Option<Bundle>> {
    files.read_text(path)?.map(|text| Bundle::parse(&text).map_err(refusal(path))).transpose()
}

pub fn key(files: &Files, path: &str) -> Result<Option<PrivateKey>> {
    files.read_text(path)?.map(|text| PrivateKey::parse(&text).map_err(refusal(path))).transpose()
}

/// Writes those of these PEM files again that an editor has saved in a way that the components cannot read.
pub fn made_legible(files: &Files, paths: impl IntoIterator<Item = String>) -> Plan {
    let mut plan = Plan::default();
    for path in paths {
        match files.read_text(&path).ok().flatten().and_then(|text| kadm_pki::legible_to_go(&text)) {
            Some(text) if text.contains("PRIVATE KEY") => drop(plan.secret(path, text)),
            Some(text) => drop(plan.certificate(path, text)),
            None => {}
        }
    }
    plan
}

/// The client certificate in the kubeconfig at `path`, if `ca` has signed it and it is valid at `now`.
pub fn valid_identity(files: &Files, path: &str, ca: &Bundle, now: jiff::Timestamp) -> Option<Bundle> {
    let config = crate::connect::kubeconfig(files, path).ok()?;
    let own = Bundle::parse(&crate::connect::pem(files, config.certificate.as_ref()).ok()??).ok()?;
    own.check_issuer(ca).and(own.first().check_dates(now)).is_ok().then_some(own)
}

/// A CA as the disk has it.
pub struct StoredCa {
    /// Everything in its `.crt` file, all of which is trusted.
    pub bundle: Bundle,
    /// None for an external CA, whose key is kept elsewhere.
    pub signer: Option<Authority>,
}

impl StoredCa {
    pub fn load(files: &Files, cluster: &Cluster, ca: Ca) -> Result<Option<Self>> {
        let (path, key_path) = (cluster.pki(&format!("{}.crt", ca.stem())), cluster.pki(&format!("{}.key", ca.stem())));
        let Some(bundle) = bundle(files, &path)? else { return Ok(None) };
        let signer =
            key(files, &key_path)?.map(|key| Authority::new(&bundle, key).map_err(refusal(&key_path))).transpose()?;
        Ok(Some(Self { bundle, signer }))
    }

    pub fn require(files: &Files, cluster: &Cluster, ca: Ca) -> Result<Self> {
        Self::load(files, cluster, ca)?.ok_or_else(|| {
            Error::input(format!("{}.crt does not exist", cluster.pki(ca.stem())))
                .remedy("run `kadm phase certs` first")
        })
    }
}

/// What the PKI on the disk means for the manifests.
pub fn situation(files: &Files, master: &Master) -> Situation {
    let exists = |name| files.exists(master.cluster.pki(name));
    // etcd reads these only at its first start, but a manifest without them would found a cluster on an empty disk.
    let etcd = crate::manifest::of(files, Component::Etcd).ok().flatten();
    let joined = etcd.as_ref().filter(|pod| pod.flag("initial-cluster-state") == Some("existing"));
    let peers = joined.and_then(|pod| pod.flag("initial-cluster")).into_iter().flat_map(|peers| peers.split(','));
    Situation {
        external_ca: exists("ca.crt") && !exists("ca.key"),
        signer_apart: exists(SIGNER_FILE),
        etcd_peers: peers.map(str::to_owned).collect(),
        accounts: None,
    }
}
