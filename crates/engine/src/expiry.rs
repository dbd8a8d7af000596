//! When each of a master's certificates ends.

use jiff::Timestamp;
use kadm_components::certificates::{self, Ca, name_of};
use kadm_config::Master;
use kadm_host::Files;
use kadm_pki::Bundle;

use crate::{Result, connect, keystore};

pub struct Expiry {
    /// As kubeadm names it, such as `etcd-peer` or `admin.conf`.
    pub name: String,
    pub ca: Ca,
    pub is_ca: bool,
    /// Whether its CA's key is kept elsewhere.
    pub external: bool,
    /// None when the file is missing.
    pub ends: Option<Timestamp>,
}

/// The leaves by name, and then the CAs. The kubelet renews its own certificate, so that is left out.
pub fn expiries(files: &Files, master: &Master) -> Result<Vec<Expiry>> {
    let cluster = &master.cluster;
    let entry = |name: String, ca: Ca, is_ca, bundle: Option<Bundle>| {
        let external = !files.exists(cluster.pki(&format!("{}.key", ca.stem())));
        Expiry { name, ca, is_ca, external, ends: bundle.map(|bundle| bundle.first().not_after) }
    };
    let on_disk = |stem: &str| keystore::bundle(files, &cluster.pki(&format!("{stem}.crt")));
    let mut all = Vec::new();
    for leaf in certificates::leaves(master) {
        all.push(entry(name_of(leaf.stem), leaf.ca, false, on_disk(leaf.stem)?));
    }
    for identity in certificates::identities(master).iter().filter(|identity| identity.name != "kubelet") {
        let path = identity.path();
        let config = files.exists(&path).then(|| connect::kubeconfig(files, &path)).transpose()?;
        let pem = connect::pem(files, config.as_ref().and_then(|config| config.certificate.as_ref()))?;
        let bundle = pem.map(|pem| Bundle::parse(&pem).map_err(keystore::refusal(&path))).transpose()?;
        all.push(entry(format!("{}.conf", identity.name), Ca::Kubernetes, false, bundle));
    }
    for ca in Ca::ALL.into_iter().filter(|ca| ca.is_used_by(master)) {
        all.push(entry(name_of(ca.stem()), ca, true, on_disk(ca.stem())?));
    }
    all.sort_by(|a, b| (a.is_ca, &a.name).cmp(&(b.is_ca, &b.name)));
    Ok(all)
}
