//! The cluster's configuration, in kubeadm's ConfigMaps.

use kadm_cluster::{Api, Locator, Patch};
use kadm_components::rbac::{grant, group, rule};
use kadm_config::{Cluster, Facts, Input, Kind, KubeletConfig, Strictness, documents::KadmConfiguration, yaml};
use kadm_engine::{Error, Plan, Result, Step};
use serde_json::{Value, json};

use crate::access::joiners;

const KUBEADM: &str = "kubeadm-config";
const KUBELET: &str = "kubelet-config";

fn shared_with_nodes(name: &str, role: &str, data: Value) -> Vec<Value> {
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "kube-system"}, "data": data});
    let read = rule("", &["configmaps"], &[name], &["get"]);
    [config_map]
        .into_iter()
        .chain(grant(Some("kube-system"), role, &[read], &[joiners(), group("system:nodes")]))
        .collect()
}

/// `kubeadm-config`. kadm's own document goes under a second key, which kubeadm does not read.
pub fn cluster_objects(cluster: &Cluster) -> Vec<Value> {
    let mut data = json!({Kind::Cluster.name(): yaml::write(&Kind::Cluster.document(&cluster.config))});
    if cluster.kadm != KadmConfiguration::like_kubeadm() {
        data[Kind::Kadm.name()] = yaml::write(&Kind::Kadm.document(&cluster.kadm)).into();
    }
    shared_with_nodes(KUBEADM, "kubeadm:nodes-kubeadm-config", data)
}

pub fn kubelet_objects(cluster: &Cluster) -> Vec<Value> {
    shared_with_nodes(KUBELET, "kubeadm:kubelet-config", json!({"kubelet": yaml::write(&cluster.kubelet.0)}))
}

/// Stores what has changed. Whether nodes run agents, and their cgroup driver, are not one node's to say.
pub async fn changed(api: &Api, cluster: &Cluster) -> Result<Plan> {
    let (old, mut new) = (read(api).await?, cluster.clone());
    (new.kadm.agent, new.kadm.self_host) = (old.kadm.agent, old.kadm.self_host);
    new.kubelet.0["cgroupDriver"] = old.kubelet.0["cgroupDriver"].clone();
    let kubelet = (new.kubelet != old.kubelet).then(|| kubelet_objects(&new));
    Ok(Plan::objects(kubelet.into_iter().flatten().chain(cluster_objects(&new))))
}

/// Stores kadm's own document alone, beside what kubeadm has stored.
pub fn kadm_document(cluster: &Cluster) -> Step {
    let data = json!({Kind::Kadm.name(): yaml::write(&Kind::Kadm.document(&cluster.kadm))});
    Step::Patched(Locator::system("ConfigMap", KUBEADM), Patch::Merge, json!({"data": data}))
}

/// Reads the configuration back, whichever tool stored it.
pub async fn read(api: &Api) -> Result<Cluster> {
    let data = async |name: &str| {
        let config_map = api.get::<Value>(&Locator::system("ConfigMap", name).path()).await?;
        let missing = || {
            Error::new(kadm_engine::Kind::Cluster, format!("the cluster has no ConfigMap kube-system/{name}"))
                .remedy("on a master, run `kadm init phase upload-config all`")
        };
        config_map.map(|mut config_map| config_map["data"].take()).ok_or_else(missing)
    };
    let (kubeadm, kubelet) = tokio::try_join!(data(KUBEADM), data(KUBELET))?;
    let texts =
        [&kubeadm[Kind::Cluster.name()], &kubeadm[Kind::Kadm.name()]].map(|text| text.as_str().unwrap_or_default());
    let input = Input::parse("ConfigMap kubeadm-config", texts.join("\n---\n").as_bytes())?;
    let mut documents = input.load(&[Kind::Cluster, Kind::Kadm], Strictness::Tolerate)?;
    if !documents.has(Kind::Kadm) {
        documents.kadm = KadmConfiguration::like_kubeadm();
    }
    let facts = Facts::default();
    let family = documents.cluster.networking.service_subnet.nth(1);
    let mut cluster = documents.cluster_at(documents.version(&facts)?, family, &facts);
    cluster.kubelet = KubeletConfig(yaml::read_one(
        "ConfigMap kubelet-config",
        kubelet["kubelet"].as_str().unwrap_or_default().as_bytes(),
    )?);
    if !cluster.kubelet.0.is_object() {
        return Err(Error::input("ConfigMap kubelet-config holds no KubeletConfiguration"));
    }
    // A node may not read this one, and has no use for it.
    let proxy = api.get::<Value>(&Locator::system("ConfigMap", "kube-proxy").path()).await.ok().flatten();
    let proxy = proxy.and_then(|it| yaml::read_one("", it["data"]["config.conf"].as_str()?.as_bytes()).ok());
    cluster.proxy.0 = proxy.filter(Value::is_object).unwrap_or(cluster.proxy.0);
    Ok(cluster)
}
