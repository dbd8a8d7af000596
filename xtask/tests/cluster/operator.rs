//! What an operator can see and steer: status, events, metrics, the pause and `recover`.

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

const FIELDS: &str = "\
apiServer:
  extraArgs:
  - {name: authentication-config, value: /srv/api/authentication.yaml}
  - {name: audit-policy-file, value: /srv/api/audit.yaml}
  - {name: audit-log-path, value: /srv/api/audit.log}
  extraVolumes:
  - {name: api, hostPath: /srv/api, mountPath: /srv/api}";

const STALE_SLICE: &str = r#"{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "endpoints": [],
  "metadata": {"name": "kadm-dead", "annotations": {"kadm/expires": "2020-01-01T00:00:00Z"},
    "labels": {"kubernetes.io/service-name": "kubernetes", "endpointslice.kubernetes.io/managed-by": "kadm-agent"}}}"#;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_bad_file_is_survived_shown_and_recovered_from() -> Result<()> {
    let lab = lab!()?;
    let cp = lab.add_node("cp1")?;
    cp.write(
        "/srv/api/authentication.yaml",
        "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration\n",
    )?;
    cp.write(
        "/srv/api/audit.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]\n",
    )?;
    configure(&lab, &cp, FIELDS)?;
    cp.ok(&format!("{INIT}; echo '{STALE_SLICE}' | kubectl create -f -; ip address add 10.77.0.100/24 dev eth0"))?;
    handed_back(&cp)?;
    let text = cp.ok("kadm status")?;
    ensure!(
        ["self-hosted", "primary", "etcd 3.5", "Ready", "Nearest certificate expiry"]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );

    // The agent's identity can do its own work and little else, and only root can talk to it.
    let can = |what: &str| {
        cp.sh(&format!("kubectl --kubeconfig /var/lib/kadm/agent.conf auth can-i {what}"))
            .map(|answer| answer.status.success())
    };
    assert_eq!(
        [
            can("create events")?,
            can("get secrets -n kube-system")?,
            can("create pods -n kube-system")?,
            can("patch nodes")?
        ],
        [true, false, false, false]
    );
    assert_eq!(cp.ok("stat -c %a /run/kadm; ss -Hltn sport = 6445 | awk '{print $4}'")?, "700\n127.0.0.1:6445");

    // One bad file would stop the primary and its standby alike, had the standby no copy.
    cp.ok("echo 'jwt: broken' >> /srv/api/authentication.yaml")?;
    system(&cp, &format!("rollout restart {API_SERVER}"))?;
    eventually("the cause", 2 * MINUTE, || {
        ensure!(cp.sh("kadm status")?.stdout.contains("authentication"));
        Ok(())
    })?;
    assert_eq!(cp.sh("kadm status")?.status.code(), Some(7));
    schedules(&cp)?;
    cp.ok("curl -sfk --max-time 5 https://10.77.0.100:6443/readyz; grep -q deployments /srv/api/audit.log.standby")?;
    assert_eq!(
        cp.ok("kubectl get endpointslice kadm-cp1 -o jsonpath='{.endpoints[0].addresses[0]}:{.ports[0].port}'")?,
        "10.77.0.11:6443"
    );
    eventually("the stale slice to go", MINUTE, || cp.ok("kubectl get endpointslices | not grep kadm-dead"))?;
    cp.ok("kubectl get events --field-selector reason=StandbyServing | grep 'kube-apiserver: the standby serves: the primary is stopping'")?;
    cp.ok("journalctl -u kadm-agent | grep 'kube-controller-manager: released the lease'")?;
    let metrics = cp.ok("curl -sf http://127.0.0.1:6445/metrics")?;
    for line in [
        "kadm_serving{component=\"kube-apiserver\",server=\"standby\"} 1",
        "kadm_handovers_total{component=\"kube-apiserver\"} 2",
        "kadm_agent_paused 0",
    ] {
        ensure!(metrics.lines().any(|found| found == line), "{metrics}");
    }

    // A paused agent starts no standby.
    cp.ok("kadm agent pause")?;
    system(&cp, &format!("scale --replicas=0 {SCHEDULER}"))?;
    system(&cp, "wait --for=delete pod -l component=kube-scheduler --timeout=30s")?;
    cp.ok("sleep 10; test ! -e /etc/kubernetes/manifests/standby-kube-scheduler.yaml")?;
    assert_eq!(status(&cp)?["agent"], "paused");
    cp.ok("kadm agent resume")?;
    served_by(&cp, ["standby", "primary", "standby"])?;

    // Now nothing is left but the disk: no agent, no API, broken workloads, and not even etcd's manifest.
    cp.ok("systemctl disable --now kadm-agent; rm /var/lib/kadm/bin/kadm /etc/kubernetes/manifests/*")?;
    cp.power_off()?;
    cp.power_on()?;
    let report = status(&cp)?;
    assert_eq!(
        (&report["agent"], &report["components"][0]["serving"], report["nodes"].is_null()),
        (&"down".into(), &"nobody".into(), true)
    );
    ensure!(report["etcd"]["healthy"] == false && report["nearestExpiry"]["expires"].is_string(), "{report}");
    cp.ok("mv /var/lib/etcd/member /root/")?;
    refuses(&cp, "kadm recover", 3, &["has lost etcd's data"])?;
    let recovered = cp.sh("mv /root/member /var/lib/etcd/; kadm recover")?;
    ensure!(
        recovered.status.success() && recovered.stderr.contains("reads the copies in /var/lib/kadm/recovered"),
        "{}",
        recovered.stderr
    );
    assert_eq!(cp.ok("ls -A /etc/kubernetes/manifests")?, STATIC_MANIFESTS);
    assert_eq!(system(&cp, "get ds,deploy -l tier=control-plane -o name")?, "");
    schedules(&cp)
}
