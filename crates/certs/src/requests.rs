//! Keys and signing requests, for an external CA.

use kadm_components::certificates;
use kadm_config::{
    ControlPlane,
    kubeconfig::{Kubeconfig, Source},
};
use kadm_pki::signing_request;
use kadm_plan::{Disk, Error, Observed, Plan, Result, Step};
use kadm_state::keystore;

/// Plans a key and a `.csr` for each leaf, and a kubeconfig with a key and a `.conf.csr` for each identity.
pub fn signing_requests(files: &Observed, control_plane: &ControlPlane, kubeconfig_folder: &str) -> Result<Plan> {
    let cluster = &control_plane.cluster;
    let (leaves, identities) = (certificates::leaves(control_plane), certificates::identities(control_plane));
    let key_paths = leaves.iter().map(|leaf| cluster.pki(&format!("{}.key", leaf.stem)));
    if let Some(taken) = key_paths
        .chain(identities.iter().map(|identity| identity.path_in(kubeconfig_folder)))
        .find(|path| files.exists(path))
    {
        return Err(
            Error::input(format!("{taken} exists, and holds a key")).remedy("move it away, or choose other folders")
        );
    }
    let names = leaves.iter().map(|it| it.stem.to_owned()).chain(identities.iter().map(|it| it.path()));
    let keys = files.keys(names, cluster.key_algorithm())?;
    let authority = keystore::bundle(files, &cluster.pki("ca.crt"))?.map(|bundle| Source::Inline(bundle.pem()));
    let mut plan = Plan::default();
    for (leaf, key) in leaves.iter().zip(&keys) {
        plan.push(Step::secret(cluster.pki(&format!("{}.key", leaf.stem)), key.pem()));
        plan.push(Step::secret(cluster.pki(&format!("{}.csr", leaf.stem)), signing_request(&leaf.profile, key)?));
    }
    for (identity, key) in identities.iter().zip(&keys[leaves.len()..]) {
        let config = Kubeconfig {
            cluster_name: cluster.config.cluster_name.clone(),
            server: identity.server.url(),
            authority: authority.clone(),
            user_name: identity.profile.common_name.clone(),
            // The signed certificate is to be pasted here.
            certificate: Some(Source::Inline(String::new())),
            key: Some(Source::Inline(key.pem().into())),
            ..Kubeconfig::default()
        };
        let path = identity.path_in(kubeconfig_folder);
        plan.push(Step::secret(&path, config.to_yaml()));
        plan.push(Step::secret(format!("{path}.csr"), signing_request(&identity.profile, key)?));
    }
    Ok(plan)
}
