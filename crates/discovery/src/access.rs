//! Who may do what: the administrators, and nodes that are joining.

use kadm_cluster::{Api, Locator};
use kadm_components::{
    certificates::{ADMINS, KUBELET_CLIENT},
    rbac::{binding, grant, group, rule, user},
};
use kadm_config::{Cluster, Master, TokenGroup, layout, release::Release};
use kadm_engine::{Plan, Result, Run, connect};
use serde_json::Value;

/// A client with `admin.conf`. On a new cluster its group is given its rights first, with `super-admin.conf`.
pub async fn administrator(run: &Run, master: &Master) -> Result<Api> {
    let admins = binding(None, ADMINS, "cluster-admin", &[group(ADMINS)]);
    let api = connect::or_absent(run, connect::local(&run.files, master, layout::ADMIN_CONF)).await?;
    match api.get::<Value>(&Locator::of(&admins).path()).await {
        Err(error) if error.code() == Some(403) => {
            let root = connect::local(&run.files, master, layout::SUPER_ADMIN_CONF)?;
            run.replacing().apply_to(&root, Plan::objects([admins.clone()])).await?;
            let granted = async || Ok(kadm_engine::Progress::of(api.get::<Value>(&Locator::of(&admins).path()).await));
            run.wait("the administrators' rights", master.node.timeouts.api_call.0, granted).await?;
            Ok(if run.dry_run { root } else { api })
        }
        Err(error) => Err(error.into()),
        Ok(_) => run.keeping().apply_to(&api, Plan::objects([admins])).await.map(|_| api),
    }
}

pub(crate) fn joiners() -> Value {
    group(TokenGroup::nodes().as_str())
}

/// What lets a token's holder become a node, and a node renew its certificate.
pub fn bootstrap_rules(cluster: &Cluster) -> Vec<Value> {
    let approval = "system:certificates.k8s.io:certificatesigningrequests";
    let mut objects = vec![
        binding(None, "kubeadm:kubelet-bootstrap", "system:node-bootstrapper", &[joiners()]),
        binding(None, "kubeadm:node-autoapprove-bootstrap", &format!("{approval}:nodeclient"), &[joiners()]),
        binding(
            None,
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{approval}:selfnodeclient"),
            &[group("system:nodes")],
        ),
    ];
    objects.extend(grant(None, "kubeadm:get-nodes", &[rule("", &["nodes"], &[], &["get"])], &[joiners()]));
    let read = rule("", &["configmaps"], &["cluster-info"], &["get"]);
    objects.extend(grant(
        Some("kube-public"),
        "kubeadm:bootstrap-signer-clusterinfo",
        &[read],
        &[user("system:anonymous")],
    ));
    if Release::has_kubelet_client_role(&cluster.version) {
        objects.push(binding(
            None,
            "kubeadm:apiserver-kubelet-client",
            "system:kubelet-api-admin",
            &[user(KUBELET_CLIENT)],
        ));
    }
    objects
}
