//! Clusters that the real kubeadm built.

use anyhow::{Result, ensure};
use xtask::{Counter, eventually, lab};

use crate::support::*;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn kubeadms_cluster_is_joined_and_adopted_with_its_edits() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    cp.prepare_for_kubeadm()?;
    // The lab's CoreDNS keeps exiting on kubeadm's Corefile, which would look like a change to the node.
    cp.ok("kubeadm init phase control-plane all --config cluster.yaml
               sed -i '/^    - kube-/a\\    - --profiling=false' /etc/kubernetes/manifests/kube-*.yaml
               kubeadm init --config cluster.yaml --skip-phases control-plane,addon/coredns --ignore-preflight-errors all")?;
    worker.ok(&cp.ok("kubeadm token create --print-join-command")?.replace("kubeadm join", "kadm join"))?;
    cp.ok("kubectl wait --for=condition=Ready --timeout=120s node cp1 w1")?;
    let manifests = || cp.ok("cd /etc/kubernetes/manifests; ls -A; sha256sum *");
    let original = manifests()?;

    refuses(&cp, "kadm phase manifests", 3, &["a control-plane node that kadm did not build"])?;

    // A pivot that cannot finish says why, and puts back exactly what was there.
    system(&cp, "create quota full --hard=count/pods=1")?;
    let failed = cp.sh("kadm phase selfhost")?;
    let words = [
        "does not share its port",
        "will not run self-hosted-kube-apiserver",
        "exceeded quota",
        "the static control plane is serving",
    ];
    ensure!(
        failed.status.code() == Some(5) && words.iter().all(|word| failed.stderr.contains(word)),
        "{}",
        failed.stderr
    );
    assert_eq!(manifests()?, original);
    assert_eq!(system(&cp, "get ds,deploy -l tier=control-plane -o name")?, "");
    schedules(&cp)?;
    system(&cp, "delete quota full")?;
    eventually("the Service", MINUTE, || worker.ok("curl -sfk --max-time 2 https://10.96.0.1/readyz"))?;

    let counter = Counter::start(&worker, &cp)?;
    cp.ok("kadm phase selfhost")?;
    let report = counter.finish()?;
    println!("adoption: {} of {} failed, longest gap {:.2?}", report.failed, report.requests, report.longest_gap);
    ensure!(report.lost_writes == 0 && report.longest_gap.as_secs() < 5, "{report}");
    assert_eq!(cp.ok("ls -A /etc/kubernetes/manifests")?, "etcd.yaml");
    assert_eq!(
        system(
            &cp,
            "get ds,deploy -l tier=control-plane -o json | jq '.items[].spec.template.spec.containers[0].command[1]' | uniq -c | xargs"
        )?,
        "3 --profiling=false"
    );
    // This is what removing kubeadm's package does.
    cp.ok("rm -r /usr/bin/kubeadm /usr/lib/systemd/system/kubelet.service.d")?;
    cp.power_cycle()?;
    schedules(&cp)
}
