//! minikube moves the folders and the port, reads the output, and runs single phases again.

use anyhow::Result;
use xtask::lab;

use crate::support::{self, soon};

const IGNORED: &str = "--ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests,DirAvailable--var-lib-minikube,\
    DirAvailable--var-lib-minikube-etcd,FileAvailable--etc-kubernetes-manifests-etcd.yaml,Port-10250,Swap,NumCPU,Mem";

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn its_calls_work() -> Result<()> {
    let lab = lab!()?;
    let (cp, worker) = (support::node(&lab, "cp1")?, support::node(&lab, "w1")?);
    cp.ok("cat inputs/clusters/{minikube,components}.yaml >init.yaml
        mkdir -p /var/lib/minikube/etcd; touch /var/lib/minikube/etcd/left-over")?;
    let refused = cp.sh("kubeadm init --config init.yaml")?;
    assert!(refused.stderr.contains("DirAvailable--var-lib-minikube-etcd"), "{}", refused.stderr);

    let printed = cp.ok(&format!("kubeadm init --config init.yaml {IGNORED}"))?;
    let places = ["[certs]", "[control-plane]", "[bootstrap-token]"].map(|step| printed.find(step));
    assert!(places[0].is_some() && places.is_sorted(), "{printed}");
    cp.ok("test -e /var/lib/minikube/certs/apiserver.crt; test ! -e /etc/kubernetes/pki")?;

    // This is how minikube restarts a cluster.
    cp.ok("rm /etc/kubernetes/scheduler.conf /etc/kubernetes/manifests/kube-scheduler.yaml")?;
    for phase in ["certs all", "kubeconfig all", "kubelet-start", "control-plane all", "etcd local", "addon all"] {
        cp.ok(&format!("kubeadm init phase {phase} --config init.yaml"))?;
    }
    cp.ok("test -s /etc/kubernetes/scheduler.conf; test -s /etc/kubernetes/manifests/kube-scheduler.yaml")?;

    let join = cp.ok("kubeadm token create --print-join-command --ttl=0")?;
    assert!(join.starts_with("kubeadm join 10.77.0.11:8443 --token ") && !join.contains('\n'), "{join}");
    // minikube puts the CA where the cluster's kubelets expect it.
    worker.write("/var/lib/minikube/certs/ca.crt", cp.read("/var/lib/minikube/certs/ca.crt")?)?;
    worker.ok(&format!(
        "{join} --ignore-preflight-errors=all --cri-socket unix:///run/containerd/containerd.sock --node-name=m02"
    ))?;
    soon(&cp, "kubectl wait --for=condition=Ready node/m02 --timeout=60s")?;

    worker.ok("kubeadm reset --cri-socket /run/containerd/containerd.sock --force")?;
    worker.ok("test ! -e /etc/kubernetes/kubelet.conf; not pidof kubelet").map(drop)
}
