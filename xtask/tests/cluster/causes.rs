//! Every way for `init` to fail is named within seconds, and needs no `reset` once it is repaired.

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

#[test]
fn an_unfit_machine_is_refused_untouched() -> Result<()> {
    let lab = lab!()?;
    let node = lab.add_node("cp1")?;
    let with = |spoil: &str, repair: &str, code: i32, words: &[&str]| {
        node.ok(spoil)?;
        refuses(&node, STATIC_INIT, code, words)?;
        node.ok(repair).map(drop)
    };
    let restart = "systemctl restart containerd; until ctr version; do sleep 0.1; done";
    with(
        "mv /usr/bin/kubelet /root/ || mv /usr/local/bin/kubelet /root/",
        "mv /root/kubelet /usr/bin/",
        2,
        &["no working kubelet", "install"],
    )?;
    with("systemctl stop containerd", restart, 2, &["does not answer", "systemctl start containerd"])?;
    let config = "/etc/containerd/config.toml";
    with(
        &format!("sed -i '1i disabled_plugins = [\"io.containerd.grpc.v1.cri\"]' {config}; {restart}"),
        &format!("sed -i 1d {config}; {restart}"),
        2,
        &["does not serve CRI", "disabled_plugins"],
    )?;
    with(
        "sed -i s/cgroupfs/systemd/ cluster.yaml",
        "sed -i s/systemd/cgroupfs/ cluster.yaml",
        2,
        &["the systemd cgroup driver", "the runtime uses cgroupfs"],
    )?;
    with(
        "mkdir -p /var/lib/etcd; mount -t tmpfs -o size=1m full /var/lib/etcd",
        "umount /var/lib/etcd",
        2,
        &["the disk that holds /var/lib/etcd is full"],
    )?;
    with(
        "mkdir -p /etc/kubernetes/pki; echo junk > /etc/kubernetes/pki/ca.key",
        "rm /etc/kubernetes/pki/ca.key",
        3,
        &["ca.key", "never replaces"],
    )?;

    // Several faults come at once, each with its remedy.
    node.ok("timeout 2 etcd --data-dir /var/lib/etcd || true; systemd-run --unit squatter busybox httpd -f -p 6443")?;
    eventually("the squatter", MINUTE, || node.ok("ss -ltn | grep :6443"))?;
    let command = format!("{STATIC_INIT} --apiserver-advertise-address 10.77.0.99");
    let words = [
        "another cluster's etcd data",
        "port 6443 is in use by busybox",
        "10.77.0.99 is not one of this machine's (10.77.0.11)",
    ];
    assert_eq!(refuses(&node, &command, 2, &words)?.matches("remedy: ").count(), words.len() + 1);
    node.ok("rm -r /var/lib/etcd; systemctl stop squatter")?;

    // The lab has no name server, and these make a lookup say so at once.
    node.ok("echo 'nameserver 127.0.0.1' > /etc/resolv.conf")?;
    refuses(
        &node,
        &format!("{STATIC_INIT} --control-plane-endpoint api.lab.test"),
        2,
        &["controlPlaneEndpoint api.lab.test", "does not resolve"],
    )?;
    refuses(
        &node,
        &format!("{STATIC_INIT} --image-repository 127.0.0.1:5000/none"),
        2,
        &["cannot pull 127.0.0.1:5000/none/kube-apiserver", "imageRepository"],
    )?;
    node.write(
        "/root/bad.yaml",
        format!("clusterName: [a]\napiServer: {{certSANs: ['node1,']}}\n{}", lab.cluster_config()),
    )?;
    refuses(
        &node,
        "kadm init --config bad.yaml",
        3,
        &["bad.yaml:1: clusterName", "bad.yaml:2: apiServer.certSANs[0]", "holds ','"],
    )?;
    let warned =
        node.sh(&format!("HTTPS_PROXY=http://me:hush@127.0.0.1:3128 NO_PROXY=.corp {STATIC_INIT} --dry-run"))?;
    ensure!(warned.stderr.contains("NO_PROXY=.corp,10.96.0.0/12,10.244.0.0/16,10.77.0.11/32"), "{}", warned.stderr);
    ensure!(warned.status.success() && !warned.stdout.contains("hush") && !warned.stderr.contains("hush"));

    node.ok(STATIC_INIT)?;
    schedules(&node)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_component_that_cannot_start_is_named_with_its_log() -> Result<()> {
    let lab = lab!()?;
    let node = lab.add_node("cp1")?;
    node.ok("echo '{}' > /srv/there.yaml; mkdir /root/patches")?;
    let base = format!("encryptionAlgorithm: ECDSA-P256\n{}", lab.cluster_config());
    let command = format!("{STATIC_INIT} --patches /root/patches");
    let not_mounted = "which is not mounted in its pod";
    // Each run also repairs the fault before it, with no reset between them.
    for (section, component, flag, value, words) in [
        ("etcd", "etcd", "no-such-flag", "1", ["flag provided but not defined: -no-such-flag", "etcd.local.extraArgs"]),
        ("etcd", "etcd", "snapshot-count", "many", ["invalid value \"many\"", "etcd.local.extraArgs"]),
        ("etcd", "etcd", "client-crl-file", "/srv/there.yaml", [not_mounted, "mount it with a patch"]),
        (
            "apiServer",
            "kube-apiserver",
            "enable-admission-plugins",
            "NodeRestrictoin",
            ["\"NodeRestrictoin\\\" is unknown", "apiServer.extraArgs"],
        ),
        ("apiServer", "kube-apiserver", "no-such-flag", "1", ["unknown flag: --no-such-flag", "apiServer.extraArgs"]),
        (
            "apiServer",
            "kube-apiserver",
            "audit-policy-file",
            "/srv/there.yaml",
            [not_mounted, "apiServer.extraVolumes"],
        ),
        (
            "apiServer",
            "kube-apiserver",
            "audit-policy-file",
            "/srv/absent.yaml",
            ["neither exists nor is mounted", "apiServer.extraVolumes"],
        ),
        (
            "controllerManager",
            "kube-controller-manager",
            "no-such-flag",
            "1",
            ["unknown flag: --no-such-flag", "controllerManager.extraArgs"],
        ),
        (
            "controllerManager",
            "kube-controller-manager",
            "node-monitor-period",
            "soon",
            ["invalid argument \"soon\"", "controllerManager.extraArgs"],
        ),
        (
            "controllerManager",
            "kube-controller-manager",
            "root-ca-file",
            "/srv/there.yaml",
            [not_mounted, "controllerManager.extraVolumes"],
        ),
        ("scheduler", "kube-scheduler", "no-such-flag", "1", ["unknown flag: --no-such-flag", "scheduler.extraArgs"]),
        ("scheduler", "kube-scheduler", "kube-api-qps", "lots", ["invalid argument \"lots\"", "scheduler.extraArgs"]),
        ("scheduler", "kube-scheduler", "config", "/srv/there.yaml", [not_mounted, "scheduler.extraVolumes"]),
    ] {
        let arguments = format!("extraArgs: [{{name: {flag}, value: '{value}'}}]");
        let file = if section == "etcd" {
            base.replace("  local:\n", &format!("  local:\n    {arguments}\n"))
        } else {
            format!("{section}: {{{arguments}}}\n{base}")
        };
        node.write("/root/cluster.yaml", file)?;
        // Preflight finds a file that is not mounted. The rest shows only when the component starts.
        let (code, subject, command) = if words[0] == not_mounted {
            (2, format!("of {component} names"), command.clone())
        } else {
            (4, format!("{component} exited"), format!("{command} --ignore-preflight-errors FileMounted"))
        };
        fails(&node, &command, code, &[&subject, words[0], words[1]])?;
    }

    node.write("/root/cluster.yaml", &base)?;
    node.write(
        "/root/patches/kube-scheduler.yaml",
        "spec: {containers: [{name: kube-scheduler, image: '127.0.0.1:5000/none:1'}]}",
    )?;
    fails(&node, &command, 2, &["cannot pull 127.0.0.1:5000/none:1", "reach the registry"])?;
    let unchecked = format!("{command} --ignore-preflight-errors ImagePull");
    fails(&node, &unchecked, 4, &["cannot start kube-scheduler", "127.0.0.1:5000/none:1", "reach the registry"])?;
    node.ok("rm /root/patches/*")?;
    node.write("/root/cluster.yaml", base.replace("cgroupDriver: cgroupfs", "cgroupDriver: cgroupfs\nmaxPods: -1"))?;
    fails(&node, &command, 4, &["the kubelet exits", "maxPods", "KubeletConfiguration"])?;
    node.write("/root/cluster.yaml", format!("controlPlaneEndpoint: 10.77.0.11:7443\n{base}"))?;
    fails(&node, &command, 5, &["not at controlPlaneEndpoint 10.77.0.11:7443", "refused"])?;

    // A start that is merely slow is waited for: etcd is held up for longer than any failure takes to be named.
    node.write("/root/cluster.yaml", &base)?;
    node.ok("pkill -STOP -x etcd; systemd-run --on-active=22 --timer-property=AccuracySec=100ms pkill -CONT -x etcd")?;
    node.ok(&command)?;
    schedules(&node)
}

#[test]
fn a_first_standby_that_cannot_start_is_named_and_leaves_no_trace() -> Result<()> {
    let lab = lab!()?;
    let node = lab.add_node("cp1")?;
    // On a new machine the kubelet may be gone before the last RSA key is made.
    let base = lab.cluster_config();
    node.write("/root/cluster.yaml", base.replace("cgroupDriver: cgroupfs", "cgroupDriver: cgroupfs\nmaxPods: -1"))?;
    fails(&node, STATIC_INIT, 4, &["the kubelet exits", "maxPods", "KubeletConfiguration"])?;
    node.ok("kadm reset --force")?;
    for (section, component) in [("apiServer", "kube-apiserver"), ("scheduler", "kube-scheduler")] {
        configure(&lab, &node, &format!("{section}: {{extraArgs: [{{name: no-such-flag, value: '1'}}]}}"))?;
        fails(&node, INIT, 4, &[&format!("{component} exited"), "unknown flag", &format!("{section}.extraArgs")])?;
    }
    configure(&lab, &node, "")?;
    let events = node.ok(&format!("{INIT} -o json"))?;
    ensure!(!events.contains("manifests/kube-apiserver.yaml"), "it started a static API server:\n{events}");
    node.ok("not grep -r no-such-flag /etc/kubernetes /var/lib/kadm/{known-good,parked,node.json}")?;
    handed_back(&node)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_second_try_with_another_configuration_inherits_nothing_that_it_cannot_use() -> Result<()> {
    let lab = lab!()?;
    let node = lab.add_node("cp1")?;
    configure(&lab, &node, "")?;
    // This try ends once its standbys serve.
    node.ok(&format!(
        "{INIT} >log 2>&1 & until grep -q 'kubelet. done' log; do sleep 0.02; kill -0 $!; done; kill -9 $!"
    ))?;
    let plain = "---\napiVersion: kadm/v1\nkind: KadmConfiguration\nselfHost: false\nagent: false\n";
    let plain = lab.cluster_config() + plain;
    node.ok("ip address add 10.77.0.100/24 dev eth0")?;
    let moved = format!("{INIT} --apiserver-advertise-address 10.77.0.100");
    fails(&node, &moved, 3, &["https://10.77.0.11:2380", "https://10.77.0.100:2380", "kadm reset"])?;
    // Its first address is that of the default range.
    node.write("/root/cluster.yaml", plain.replace("  podSubnet:", "  serviceSubnet: 10.96.0.0/16\n  podSubnet:"))?;
    let refused = node.sh(INIT)?;
    let words = ["serviceSubnet 10.96.0.0/12", "10.96.0.0/16", "kadm reset"];
    ensure!(refused.status.code() == Some(3) && words.iter().all(|word| refused.stderr.contains(word)), "{refused}");

    node.write("/root/cluster.yaml", plain)?;
    node.ok(&format!("{INIT} --timings 2>&1 | grep -E '^[0-9.]+ +[0-9.]+ +kubelet$'"))?;
    assert_eq!(node.ok("ls -A /etc/kubernetes/manifests")?, STATIC_MANIFESTS);
    assert_eq!(node.ok("find /etc/systemd/system /var/lib/kadm -name '*agent*' -o -path '*/bin/kadm'")?, "");
    assert_eq!(node.ok("kubectl get service kubernetes -o jsonpath='{..targetPort}'")?, "6443");
    schedules(&node)
}
