//! Documents with their defaults written out.

use serde_json::{Value, json};

use crate::{
    CgroupDriver, CriSocket, Documents, GoDuration, Kind, KubeletConfig, ProxyConfig, Version, VersionRequest,
    documents::{BootstrapToken, LocalEtcd},
};

/// A document with every default, and placeholders where a value depends on the machine.
pub fn example(kind: Kind, version: &Version) -> Value {
    const TOKEN: &str = "abcdef.0123456789abcdef";
    let mut documents = Documents::default();
    documents.cluster.kubernetes_version = Some(VersionRequest::Exact(version.clone()));
    documents.init.bootstrap_tokens = vec![BootstrapToken { ttl: Some(GoDuration::hours(24)), ..Default::default() }];
    documents.kubelet =
        object(KubeletConfig::new(&documents.kubelet, &documents.cluster, &documents.kadm, CgroupDriver::Systemd).0);
    documents.proxy = object(ProxyConfig::new(&documents.proxy, &documents.cluster, [0, 0, 0, 0].into()).0);
    let mut document = render(&documents, kind);
    let registration = json!({"name": "node", "criSocket": CriSocket::containerd()});
    let placeholders = match kind {
        Kind::Init => {
            document["bootstrapTokens"][0]["token"] = TOKEN.into();
            json!({"localAPIEndpoint": {"advertiseAddress": "1.2.3.4"}, "nodeRegistration": registration})
        }
        Kind::Join => json!({
            "nodeRegistration": registration,
            "discovery": {
                "bootstrapToken": {"apiServerEndpoint": "kube-apiserver:6443", "token": TOKEN, "unsafeSkipCAVerification": true},
                "tlsBootstrapToken": TOKEN,
            },
        }),
        Kind::Reset => json!({"certificatesDir": crate::layout::PKI_DIR, "criSocket": CriSocket::containerd()}),

        _ => json!({}),
    };
    json_patch::merge(&mut document, &placeholders);
    document
}

/// The given documents in the newest version. Nothing is taken from the machine, so the result suits any node.
pub fn migrate(documents: &Documents) -> Vec<Value> {
    // v1beta3 kept the control plane's timeout in ClusterConfiguration; it now needs an InitConfiguration.
    let moved_timeout = documents.gave(Kind::Cluster, "apiServer.timeoutForControlPlane");
    let kinds = Kind::ALL.into_iter().filter(|kind| documents.has(*kind) || (*kind == Kind::Init && moved_timeout));
    kinds.map(|kind| render(documents, kind)).collect()
}

fn object(value: Value) -> serde_json::Map<String, Value> {
    if let Value::Object(map) = value { map } else { serde_json::Map::new() }
}

fn render(documents: &Documents, kind: Kind) -> Value {
    match kind {
        Kind::Init => kind.document(&documents.init),
        Kind::Cluster => {
            let mut cluster = documents.cluster.clone();
            if cluster.etcd.external.is_none() {
                cluster.etcd.local.get_or_insert_with(LocalEtcd::default);
            }
            kind.document(&cluster)
        }
        Kind::Join => kind.document(&documents.join),
        Kind::Reset => kind.document(&documents.reset),
        Kind::Upgrade => {
            let mut document = kind.document(&documents.upgrade);
            // kubeadm prints this section even when it is empty.
            document["diff"] = json!(documents.upgrade.diff);
            document
        }
        Kind::Kubelet => kind.document(&documents.kubelet),
        Kind::Proxy => kind.document(&documents.proxy),
        Kind::Kadm => kind.document(&documents.kadm),
    }
}
