//! `kadm apply`, and the renewal of certificates, under the request counter.

use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::{Counter, Lab, Node, lab};

use crate::support::*;

const POLICY: &str = "/etc/audit/policy.yaml";

fn policy(level: &str) -> String {
    format!(
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{{level: {level}, resources: [{{resources: [namespaces]}}]}}, {{level: None}}]\n"
    )
}

/// Writes the file, with more flags and fields for the API server and more fields for the cluster.
fn describe(lab: &Lab, master: &Node, flags: &str, server: &str, cluster: &str) -> Result<()> {
    let fields = format!(
        "apiServer:
  extraArgs: [{{name: audit-policy-file, value: {POLICY}}}, {{name: audit-log-path, value: /etc/audit/log}}{flags}]
  extraVolumes: [{{name: audit, hostPath: /etc/audit, mountPath: /etc/audit}}]
  {server}
{cluster}"
    );
    master.write("/root/cluster.yaml", format!("{fields}\n{}", lab.cluster_config()))
}

fn process(master: &Node, name: &str) -> Result<String> {
    master.ok(&format!("pgrep -af '^{name} ' | grep -v 'secure-port=\\(6444\\|1035\\)'"))
}

/// The serial number of the certificate that a port serves. etcd shows its own, and then turns this client away.
pub fn served(master: &Node, port: u16) -> Result<String> {
    master.ok(&format!(
        "{{ echo | openssl s_client -connect {}:{port} 2>/dev/null || true; }} | openssl x509 -noout -serial -ext subjectAltName",
        master.address()
    ))
}

fn changes_go_unnoticed(init: &str, edit: &str) -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    let (apply, catch_up) = (recipe("Change the configuration")?, recipe("Bring another node up to date")?);
    master.write(POLICY, policy("None"))?;
    describe(&lab, &master, "", "", "")?;
    master.ok(init)?;
    join(&master, &worker)?;
    master.ok(edit)?;
    eventually_runs(&master, "kube-scheduler", "--v=1")?;
    settled(&master)?;
    let before = fingerprint(&master)?;
    let shown = master.ok(apply)?;
    ensure!(
        shown.contains("Nothing differs") && shown.contains("\"--v=1\" (kept)") && shown.matches("edit:").count() == 1,
        "{shown}"
    );
    same(&before, &fingerprint(&master)?)?;

    master.ok("sed 's|podSubnet:|serviceSubnet: 10.112.0.0/12\\n  &|' cluster.yaml >moved.yaml")?;
    refuses(&master, "kadm apply --config moved.yaml --yes", 3, &["serviceSubnet", "cannot become"])?;
    let scheduler = "scheduler: {extraArgs: [{name: profiling, value: false}]}";
    let change = |flags: &str, sans: &str| {
        describe(&lab, &master, flags, &format!("certSANs: [{sans}]"), scheduler)?;
        master.ok("sed -i 's/^cgroupDriver.*/&\\nmaxPods: 77/; s/^conntrack:/metricsBindAddress: 127.0.0.1:10349\\n&/' cluster.yaml")
    };
    change(", {name: profiling, value: false}", "api.example")?;
    refuses(&master, "echo no | kadm apply --config cluster.yaml", 3, &["the answer was not yes"])?;
    let untouched = process(&master, "kube-controller-manager")?;
    unnoticed("flags, a SAN, the kubelet and kube-proxy", &master, &worker, || {
        let said = master.ok(apply)?;
        ensure!(said.contains("+") && said.contains("still need `kadm apply`, one at a time: w1"), "{said}");
        ensure!(status(&master)?["problems"].to_string().contains("node w1 still needs"));
        worker.ok(catch_up).map(drop)
    })?;
    assert_eq!(process(&master, "kube-controller-manager")?, untouched);
    ensure!(
        process(&master, "kube-apiserver")?.contains("--profiling=false")
            && served(&master, 6443)?.contains("api.example")
    );
    ensure!(
        ["--v=1", "--profiling=false"]
            .iter()
            .all(|flag| process(&master, "kube-scheduler").is_ok_and(|it| it.contains(flag)))
    );
    prints(&master, "kubectl get nodes -o jsonpath={..capacity.pods}", "77 77")?;
    prints(&worker, "ss -Hltn sport = 10349 | wc -l", "1")?;
    system(&master, "get configmap kubeadm-config -o yaml | grep api.example")?;
    handed_back(&master)?;

    unnoticed("a bad flag, and the rollback", &master, &worker, || {
        change(", {name: no-such-flag, value: x}", "other.example")?;
        let failed = master.sh(apply)?;
        let words = ["unknown flag: --no-such-flag", "rolled back"];
        ensure!(failed.status.code() == Some(4) && words.iter().all(|word| failed.stderr.contains(word)), "{failed}");
        Ok(())
    })?;
    change(", {name: profiling, value: false}", "api.example")?;
    ensure!(master.ok(apply)?.contains("Nothing differs") && !served(&master, 6443)?.contains("other.example"));

    unnoticed("a changed file, and a bad one", &master, &worker, || {
        master.write(POLICY, policy("Metadata"))?;
        master.ok(catch_up)?;
        master.ok("kubectl get namespace default; grep -q namespaces/default /etc/audit/log")?;
        master.write(POLICY, policy("Loud"))?;
        let failed = master.sh(catch_up)?;
        ensure!(failed.status.code() == Some(4) && failed.stderr.contains("Loud"), "{failed}");
        ensure!(
            master.read(POLICY)? == policy("Metadata") && master.read(&format!("{POLICY}.rejected"))? == policy("Loud")
        );
        handed_back(&master)
    })?;

    let serials = || [6443, 2379].iter().map(|port| served(&master, *port)).collect::<Result<Vec<_>>>();
    let before = serials()?;
    unnoticed("a renewal", &master, &worker, || master.ok(recipe("Renew certificates")?).map(drop))?;
    ensure!(serials()?.iter().zip(&before).all(|(new, old)| new != old));
    master.ok(
        "cmp /etc/kubernetes/scheduler.conf /proc/$(pgrep -f '^kube-scheduler' -n)/root/etc/kubernetes/scheduler.conf",
    )?;

    schedules(&master)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_only_etcd_member_restarts_and_requests_wait_for_it() -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    master.ok(INIT)?;
    join(&master, &worker)?;
    // A request is open at the wrong moment only now and then.
    for quota in 3_000_000_001_u32..=3_000_000_006 {
        let counter = Counter::start_with(&worker, &master, master.address(), Duration::from_secs(30))?;
        // A member that had to wait out the kubelet's back-off would be away for over ten seconds.
        counted("a restart of the only etcd", counter, Duration::from_secs(9), || {
            let flag = format!("extraArgs: [{{name: quota-backend-bytes, value: {quota}}}]");
            master.ok(&format!("sed -i '/quota-backend/d; s/^  local:/&\\n    {flag}/' cluster.yaml"))?;
            master.ok(recipe("Change the configuration")?).map(drop)
        })?;
        ensure!(process(&master, "etcd")?.contains(&quota.to_string()));
    }
    schedules(&master)
}

fn eventually_runs(master: &Node, name: &str, flag: &str) -> Result<()> {
    prints(master, &format!("pgrep -af '^{name} ' | grep -c -e '{flag}'; pgrep -cf '^{name} '"), "1\n1")
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_self_hosted_master_changes_unnoticed() -> Result<()> {
    let patch = r#"[{"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--v=1"}]"#;
    changes_go_unnoticed(INIT, &format!("kubectl -n kube-system patch {SCHEDULER} --type=json -p '{patch}'"))
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_static_master_changes_unnoticed() -> Result<()> {
    let edit =
        "sed -E 's/^( *- )\"?--leader-elect=true.*/&\\n\\1--v=1/' /etc/kubernetes/manifests/kube-scheduler.yaml >edited
        mv edited /etc/kubernetes/manifests/kube-scheduler.yaml";
    changes_go_unnoticed(STATIC_INIT, edit)
}
