//! Cluster API places the keys and makes the tokens itself.

use anyhow::Result;
use xtask::lab;

use crate::support::{self, arguments, field, soon};

/// The value of one flag of the kubelet and one of the API server in `cluster-api.yaml`.
const AWKWARD: &str = "it's \"two\"  words\n$HOME ${HOME} $$ $(HOME) `id` \\n %h";

#[test]
fn its_calls_work_and_awkward_flags_arrive_unchanged() -> Result<()> {
    let lab = lab!()?;
    let (cp, worker) = (support::node(&lab, "cp1")?, support::node(&lab, "w1")?);
    for node in [&cp, &worker] {
        node.ok("echo 10.77.0.11 api.lab.test >>/etc/hosts")?;
    }
    cp.ok(r#"mkdir -p /etc/kubernetes/pki/etcd; cd /etc/kubernetes/pki
        for ca in ca front-proxy-ca etcd/ca; do
            openssl genrsa -traditional -out $ca.key 2048
            openssl req -x509 -key $ca.key -subj /CN=kubernetes -addext keyUsage=keyCertSign -out $ca.crt
        done
        openssl genrsa -traditional -out sa.key 2048; openssl rsa -in sa.key -pubout -out sa.pub
        sha256sum *.* etcd/* >/root/placed"#)?;
    cp.ok("cat inputs/clusters/{cluster-api,components}.yaml >init.yaml; kubeadm init --config init.yaml")?;
    cp.ok("cd /etc/kubernetes/pki; sha256sum --check /root/placed")?;
    assert!(arguments(&cp, "kubelet")?.contains(&format!("--provider-id={AWKWARD}")));
    assert!(arguments(&cp, "kube-apiserver")?.contains(&format!("--audit-webhook-version={AWKWARD}")));
    assert!(cp.read("/etc/kubernetes/kubelet.conf")?.contains("https://10.77.0.11:6443"));
    let stored = field(&cp, "configmap kubeadm-config", ".data.ClusterConfiguration")?;
    assert!(stored.contains("ControlPlaneKubeletLocalMode: true"), "{stored}");
    soon(&cp, "kubectl -n kube-system get pod {etcd,kube-apiserver,kube-controller-manager,kube-scheduler}-cp1")?;

    cp.ok("kubectl -n kube-system create secret generic bootstrap-token-capi00 --type bootstrap.kubernetes.io/token \
        --from-literal={token-id=capi00,token-secret=0123456789abcdef,usage-bootstrap-{signing,authentication}=true} \
        --from-literal=auth-extra-groups=system:bootstrappers:kubeadm:default-node-token")?;
    let pin = cp
        .ok("openssl x509 -in /etc/kubernetes/pki/ca.crt -noout -pubkey | openssl pkey -pubin -outform der \
        | sha256sum | cut -c-64")?;
    worker.ok(&format!(
        "sed s/PIN/{pin}/ inputs/clusters/cluster-api-join.yaml >join.yaml; kubeadm join --config join.yaml"
    ))?;
    cp.ok("kubectl wait --for=condition=Ready node/w1 --timeout=60s")?;
    assert!(field(&cp, "node w1", ".spec.taints[*].key")?.contains("node.cluster.x-k8s.io/uninitialized"));
    Ok(())
}
