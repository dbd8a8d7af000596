//! kubespray passes empty flags, and cuts what it needs out of the output.

use anyhow::Result;
use xtask::lab;

use crate::support::{self, arguments, field, soon};

#[test]
fn its_calls_make_a_patched_cluster_on_an_external_etcd() -> Result<()> {
    let lab = lab!()?;
    let (cp, worker) = (support::node(&lab, "cp1")?, support::node(&lab, "w1")?);
    cp.load_etcd(xtask::OtherEtcd::NewerPatch)?;
    cp.ok("cat inputs/clusters/{kubespray,components}.yaml >init.yaml; bash -e inputs/clusters/external-etcd.sh")?;
    for node in [&cp, &worker] {
        node.ok("mkdir patches; cp inputs/patches/{strategic,merge,json,kubelet,coredns}/* patches")?;
    }
    assert_eq!(cp.ok("kubeadm config validate --config init.yaml")?, "ok");
    cp.ok("sed '1i unknown: 1' init.yaml >unknown.yaml; not kubeadm config validate --config unknown.yaml")?;
    cp.ok("sed s/:2479/:2480/ init.yaml >wrong-port.yaml")?;
    let refused = cp.sh("kubeadm init phase preflight --config wrong-port.yaml")?;
    assert!(refused.stderr.contains("ExternalEtcdVersion"), "{}", refused.stderr);

    let printed =
        cp.ok("kubeadm init --config=unknown.yaml --ignore-preflight-errors= --skip-phases= --upload-certs")?;
    let is_key = |word: &str| word.len() == 64 && word.chars().all(|c| c.is_ascii_hexdigit());
    let mut after_flag = printed.split_whitespace().skip_while(|word| *word != "--certificate-key");
    assert!(after_flag.nth(1).is_some_and(is_key), "{printed}");
    let uploaded = cp.ok("kubeadm init phase --config init.yaml upload-certs --upload-certs")?;
    assert!(uploaded.lines().last().is_some_and(is_key), "{uploaded}");
    assert_ne!(field(&cp, "secret kubeadm-certs", r".data.external-etcd\.key")?, "");

    cp.ok("test ! -e /etc/kubernetes/manifests/etcd.yaml; test ! -e /etc/kubernetes/pki/etcd")?;
    let etcdctl = "etcdctl --endpoints https://10.77.0.11:2379 --cacert ca.crt --cert member.crt --key member.key";
    assert_eq!(
        cp.ok(&format!("cd /srv/etcd; {etcdctl} get --keys-only /registry/minions/cp1"))?,
        "/registry/minions/cp1"
    );

    assert!(arguments(&cp, "kube-controller-manager")?.contains(&"--profiling=false".into()));
    soon(&cp, "kubectl -n kube-system get pod kube-apiserver-cp1 kube-scheduler-cp1")?;
    assert_eq!(field(&cp, "pod kube-apiserver-cp1", ".spec.containers[0].resources.limits.memory")?, "2Gi");
    assert_eq!(field(&cp, "pod kube-scheduler-cp1", ".metadata.labels.patched")?, "merge");
    assert_eq!(field(&cp, "deployment coredns", ".spec.replicas")?, "1");
    assert_eq!(field(&cp, "node cp1", ".status.capacity.pods")?, "42");

    let user = cp.ok("kubeadm kubeconfig user --config init.yaml --client-name ann --org blue >ann.conf
        kubectl --kubeconfig ann.conf auth whoami -o jsonpath='{.status.userInfo.username} {.status.userInfo.groups[0]}'")?;
    assert_eq!(user, "ann blue");
    let filter = r#"'{.certificates[?(@.name=="apiserver")].residualTime}'"#;
    let seconds: u64 = cp.ok(&format!("kubeadm certs check-expiration -o jsonpath={filter}"))?.parse()?;
    assert_eq!(seconds / 86_400, 364);

    let token = cp.ok("kubeadm --kubeconfig /etc/kubernetes/admin.conf token create")?;
    assert_eq!(token.split('.').map(str::len).collect::<Vec<_>>(), [6, 16]);
    let cluster_info = cp.ok("kubectl -n kube-public get configmap cluster-info -o jsonpath={.data.kubeconfig}")?;
    worker.write("/root/discovery.yaml", cluster_info)?;
    worker.ok(&format!(
        "sed s/TOKEN/{token}/ inputs/clusters/kubespray-join.yaml >join.yaml
        kubeadm join --config join.yaml --ignore-preflight-errors= --skip-phases="
    ))?;
    cp.ok("kubectl wait --for=condition=Ready node/w1 --timeout=60s")?;
    assert_eq!(field(&cp, "node w1", ".status.capacity.pods")?, "42");
    Ok(())
}
