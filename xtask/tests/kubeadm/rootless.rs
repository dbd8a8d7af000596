//! A control plane with the RootlessControlPlane gate.

use anyhow::Result;
use xtask::lab;

use crate::support;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn no_component_runs_as_root() -> Result<()> {
    let lab = lab!()?;
    let cp = support::node(&lab, "cp1")?;
    cp.ok("sed -i '1i encryptionAlgorithm: ECDSA-P256\\nfeatureGates: {RootlessControlPlane: true}' cluster.yaml")?;
    let refused = cp.sh("kadm init --config cluster.yaml")?;
    assert!(refused.stderr.contains("`agent: false`"), "{}", refused.stderr);
    cp.ok("test ! -e /etc/kubernetes/pki; not grep kubeadm- /etc/passwd")?;

    cp.ok("kubeadm init --config cluster.yaml")?;
    cp.ok("kubectl wait --for=condition=Ready node/cp1 --timeout=60s")?;
    // A running kube-proxy shows that the controller manager and the scheduler work too.
    cp.ok("kubectl -n kube-system rollout status daemonset/kube-proxy --timeout=60s")?;
    let users = "for program in etcd kube-{apiserver,controller-manager,scheduler}; do
        id -nu $(awk '/^Uid/ {print $2}' /proc/$(pidof -s $program)/status); done";
    assert_eq!(cp.ok(users)?, "kubeadm-etcd\nkubeadm-kas\nkubeadm-kcm\nkubeadm-ks");

    let accounts = cp.ok("cat /etc/passwd /etc/group")?;
    assert_eq!(cp.ok("kubeadm init --config cluster.yaml >/dev/null; cat /etc/passwd /etc/group")?, accounts);
    Ok(())
}
