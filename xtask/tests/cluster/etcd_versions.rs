//! Real changes of etcd's version, and an external etcd that is set up with care.

use anyhow::{Result, ensure};
use xtask::{Lab, Node, OtherEtcd, Version, lab};

use crate::support::*;

const APPLY: &str = "kadm apply --config next.yaml --yes";
const LABS_TAG: &str = "imageTag: 3.5.16-0";

/// Writes the lab's configuration as `next.yaml`, with these lines in place of etcd's tag.
fn next(lab: &Lab, node: &Node, lines: &str) -> Result<()> {
    let init = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ntimeouts: {controlPlaneComponentHealthCheck: 60s}\n";
    node.write("/root/next.yaml", format!("{}---\n{init}", lab.cluster_config().replace(LABS_TAG, lines)))
}

fn runs(cp: &Node, version: &str) -> Result<()> {
    prints(cp, "{ kadm status -o json || true; } | jq -r .etcd.version", version)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_member_moves_as_the_upgrade_guides_demand() -> Result<()> {
    let lab = lab!(Version::V1_32)?;
    let cp = lab.add_node("cp1")?;
    let (old, new) = (cp.load_etcd(OtherEtcd::OlderMinor)?, cp.load_etcd(OtherEtcd::NewerPatch)?);
    next(&lab, &cp, &format!("imageTag: {old}-0"))?;
    cp.ok("kadm init --config next.yaml --no-self-host; kubectl create configmap before")?;
    runs(&cp, &old)?;
    settled(&cp)?;
    next(&lab, &cp, "imageTag: 3.6.5-0")?;
    refuses(&cp, APPLY, 3, &["etcd cannot move to 3.6.5", "cannot skip 3.5"])?;

    // This member starts, marks the data as 3.5's, and then lets no client in.
    let deaf = "extraArgs: [{name: trusted-ca-file, value: /etc/kubernetes/pki/etcd/peer.crt}]";
    next(&lab, &cp, &format!("{LABS_TAG}\n    {deaf}"))?;
    let failed = cp.sh(APPLY)?;
    let words = ["etcd has its data from before the new image again", "the change was rolled back"];
    ensure!(!failed.status.success() && words.iter().all(|word| failed.stderr.contains(word)), "{failed}");
    cp.ok("grep -rqa '3.5.0' /var/lib/etcd/member.before-2*/wal; kubectl get configmap before")?;
    runs(&cp, &old)?;
    settled(&cp)?;

    next(&lab, &cp, LABS_TAG)?;
    timed("3.4 to 3.5", || cp.ok(&format!("{APPLY}; test ! -e /var/lib/etcd/member.before-upgrade")))?;
    runs(&cp, "3.5.16")?;
    next(&lab, &cp, &format!("imageTag: {old}-0"))?;
    refuses(&cp, APPLY, 3, &["cannot read the data of 3.5.16"])?;
    next(&lab, &cp, "imageTag: 3.6.5-0")?;
    refuses(&cp, APPLY, 3, &["all must be 3.5.32 or later before 3.6", "imageTag to 3.5.32-0"])?;
    next(&lab, &cp, &format!("imageTag: {new}-0"))?;
    timed("a patch release", || cp.ok(APPLY))?;
    runs(&cp, &new)?;

    // With no tag of the user's, the release's older etcd takes the place of no newer one.
    next(&lab, &cp, "dataDir: /var/lib/etcd")?;
    let process = cp.ok("pgrep -x etcd")?;
    cp.ok(APPLY)?;
    cp.load_release(Version::V1_33)?;
    let said = cp.ok("kadm upgrade apply v1.33.4 --yes 2>&1")?;
    ensure!(said.contains(&format!("etcd stays at {new}, which is newer than this release's 3.5.21")), "{said}");
    assert_eq!(cp.ok("pgrep -x etcd")?, process);
    cp.ok("kubectl get configmap before").map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn an_upgrade_drops_removed_flags_and_a_new_member_follows_the_others() -> Result<()> {
    let lab = lab!(Version::V1_33)?;
    let [cp, second] = lab.add_nodes(["cp1", "cp2"])?;
    let flags = "nodeRegistration: {kubeletExtraArgs: [{name: register-schedulable, value: 'true'}, {name: max-pods, value: '77'}]}";
    let init = format!("---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n{flags}\n");
    cp.write("/root/cluster.yaml", lab.cluster_config().replace(LABS_TAG, "dataDir: /var/lib/etcd") + &init)?;
    cp.ok("ctr -n k8s.io images tag registry.k8s.io/etcd:{3.5.16-0,3.5.21-0}")?;
    cp.ok(STATIC_INIT)?;
    settled(&cp)?;
    [&cp, &second].iter().try_for_each(|node| node.load_release(Version::V1_34))?;

    cp.ok("echo KUBELET_EXTRA_ARGS=--cloud-config=/dev/null >/etc/default/kubelet")?;
    refuses(&cp, "kadm upgrade apply v1.34.3 --yes", 2, &["/etc/default/kubelet gives the flag `cloud-config`"])?;
    let said = cp.ok("rm /etc/default/kubelet; kadm upgrade apply v1.34.3 --yes 2>&1")?;
    for words in ["has no flag `register-schedulable`", "short of this release's 3.6.5: this member is 3.5.16"] {
        ensure!(said.contains(words), "{said}");
    }
    cp.ok("systemctl restart kubelet")?;
    prints(&cp, "kubectl get node cp1 -o jsonpath='{..kubeletVersion} {..capacity.pods}'", "v1.34.3 77")?;
    // The lab's nodes have cgroup v1.
    if cp.sh("test -e /sys/fs/cgroup/cgroup.controllers")?.status.code() == Some(1) {
        fails(&cp, "kadm upgrade apply v1.35.0 --yes", 2, &["cgroup v1, which the kubelet v1.35.0 would refuse"])?;
    }
    std::thread::sleep(MINUTE / 6);
    handed_back(&cp)?;

    join_control_plane(&cp, &[&second])?;
    second.ok("grep 'image: registry.k8s.io/etcd:3.5.16-0' /etc/kubernetes/manifests/etcd.yaml").map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn an_external_etcd_may_have_authentication_a_server_only_certificate_and_http_apart() -> Result<()> {
    let lab = lab!()?;
    let cp = lab.add_node("cp1")?;
    let new = cp.load_etcd(OtherEtcd::NewerPatch)?;
    cp.ok(
        r#"mkdir /srv/etcd; cd /srv/etcd; new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
        $new -subj /CN=etcd-ca -keyout ca.key -out ca.crt
        for pair in member:serverAuth root:clientAuth kubernetes:clientAuth; do
          $new -subj /CN=${pair%:*} -keyout ${pair%:*}.key -out ${pair%:*}.crt -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:false -addext subjectAltName=IP:10.77.0.11 -addext extendedKeyUsage=${pair#*:}
        done"#,
    )?;
    let start = |program: &str| {
        cp.ok(&format!(
            "cd /srv/etcd; systemd-run --unit outside --service-type=notify {program} --data-dir /var/lib/outside \
             --listen-client-urls https://10.77.0.11:2379 --advertise-client-urls https://10.77.0.11:2379 \
             --listen-client-http-urls https://10.77.0.11:2479 --client-cert-auth --trusted-ca-file $PWD/ca.crt \
             --cert-file $PWD/member.crt --key-file $PWD/member.key"
        ))
    };
    let external = |more: &str| {
        let files = "caFile: /srv/etcd/ca.crt, certFile: /srv/etcd/kubernetes.crt, keyFile: /srv/etcd/kubernetes.key";
        let section = format!("external: {{endpoints: ['https://10.77.0.11:2379'], {files}{more}}}");
        cp.write("/root/cluster.yaml", lab.cluster_config().replace(&format!("local:\n    {LABS_TAG}"), &section))
    };
    let http = ", httpEndpoints: ['https://10.77.0.11:2479']";
    start("etcd")?;
    external("")?;
    refuses(&cp, INIT, 2, &["is 3.5.16, and Kubernetes v1.34.3 needs 3.5.24 or later"])?;
    // The real kubeadm draws the same line. This release of it asks for the version where it sends gRPC.
    let theirs = cp.sh("sed s/2379/2479/ cluster.yaml >http.yaml; kubeadm init phase preflight --config http.yaml")?;
    ensure!(theirs.stderr.contains("external etcd version >= 3.5.24"), "{theirs}");

    cp.ok("systemctl stop outside")?;
    start("/releases/forky/usr/bin/etcd")?;
    let etcdctl = "etcdctl --endpoints 10.77.0.11:2379 --cacert /srv/etcd/ca.crt --cert /srv/etcd/root.crt --key /srv/etcd/root.key";
    cp.ok(&format!(
        "for user in root kubernetes; do {etcdctl} user add --no-password $user; {etcdctl} role add $user; {etcdctl} user grant-role $user $user; done
         {etcdctl} auth enable"
    ))?;
    refuses(&cp, INIT, 2, &["no external etcd answers", "permission denied"])?;
    cp.ok(&format!(
        "{etcdctl} role grant-permission kubernetes --prefix readwrite /registry; {etcdctl} role grant-permission kubernetes readwrite compact_rev_key"
    ))?;
    let said = cp.ok("kadm phase preflight --config cluster.yaml 2>&1")?;
    ensure!(said.contains("does not tell this user its version"), "{said}");
    external(http)?;
    cp.ok(INIT)?;
    settled(&cp)?;
    runs(&cp, &new)?;
    schedules(&cp)
}
