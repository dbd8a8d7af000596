//! Backups in a bucket and in a folder, restores from them, and etcd's space.

use anyhow::{Result, ensure};
use xtask::{
    Lab, Node, eventually, lab,
    storage::{AGE, BUCKET, LOGINS, URL},
};

use crate::support::*;

const APPLY: &str = "kadm apply --config cluster.yaml --yes";
const STORED: &str = "kadm etcd list -o json | jq -r '.backups[] | select(.encrypted) | .path'";

fn manual(heading: &str) -> Result<&'static str> {
    block(include_str!("../../../docs/backups.md"), heading)
}

fn bucket([access, secret]: [&str; 2]) -> String {
    format!("to: 's3://{BUCKET}/one', s3: {{endpoint: '{URL}', accessKey: {access}, secretKey: {secret}}}")
}

fn describe(lab: &Lab, cp: &Node, fields: &str) -> Result<()> {
    let recipient = cp.ok(&format!("{AGE}/age-keygen -y key.txt"))?;
    let own =
        format!("apiVersion: kadm/v1\nkind: KadmConfiguration\nbackups: {{recipients: [{recipient}], {fields}}}\n");
    cp.write("/root/cluster.yaml", format!("{}---\n{own}", lab.cluster_config()))
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn backups_outlive_their_machine_and_its_worker_is_repointed() -> Result<()> {
    let lab = lab!()?;
    let ([cp, new, worker], storage) = (lab.add_nodes(["cp1", "cp2", "w1"])?, lab.serve_storage()?);
    cp.ok(&format!("{AGE}/age-keygen -o key.txt; {AGE}/age-keygen -o other.txt"))?;
    for (fields, words) in [
        (bucket([LOGINS[0][0], "wrong-secret-key"]), "refuses the login"),
        (bucket(LOGINS[0]).replace(BUCKET, "absent"), "no such bucket"),
        ("to: /mnt/absent".into(), "no such folder"),
    ] {
        describe(&lab, &cp, &fields)?;
        ensure!(!refuses(&cp, INIT, 3, &[words])?.contains("-secret-key"));
    }
    describe(&lab, &cp, &format!("interval: 10s, keep: 2, {}", bucket(LOGINS[0])))?;
    cp.ok(INIT)?;
    join(&cp, &worker)?;
    cp.ok("kubectl create secret generic kept --from-literal=word=planted; kubectl run stays --image=lab.test/busybox:1 -- sleep 9000")?;
    cp.ok("kubectl wait --for=condition=Ready pod/stays --timeout=60s")?;
    cp.ok(manual("Take one now")?)?;
    let early = cp.ok(&format!("{STORED} | grep scheduled"))?;
    eventually("the first ones to give way", MINUTE, || {
        let now = cp.ok(&format!("sleep 1; {STORED}"))?;
        ensure!(
            now.lines().count() == 3 && now.contains("manual") && now.lines().all(|it| !early.contains(it)),
            "{now}"
        );
        Ok(())
    })?;
    cp.ok(
        "{ kubectl get configmaps -A -o yaml; journalctl; cat /var/lib/kadm/*.json; } | not grep -e first-secret-key",
    )?;

    storage.ok("systemctl stop storage")?;
    complains(&cp, "backups are failing")?;
    ensure!(metric(&cp, "kadm_backup_failing")? == 1 && metric(&cp, "kadm_backup_failures_total")? > 0);
    let before = metric(&cp, "kadm_backup_newest_timestamp_seconds")?;
    storage.ok("systemctl start storage")?;
    is_well(&cp)?;
    ensure!(metric(&cp, "kadm_backup_failing")? == 0 && metric(&cp, "kadm_backup_newest_timestamp_seconds")? > before);

    // A folder's files open with age's own program.
    describe(&lab, &cp, "interval: 0s, to: /mnt/backups")?;
    cp.ok(&format!("mkdir /mnt/backups; {APPLY}; kadm etcd backup; not ls /etc/kubernetes/kadm/backup-login.json"))?;
    cp.ok(
        "cp /mnt/backups/manual-* whole.age; head -c -70000 whole.age >cut.age; not grep -a -e kube-system whole.age",
    )?;
    assert_eq!(
        cp.ok(&format!("{AGE}/age -d -i key.txt whole.age >plain.tar; tar tf plain.tar"))?,
        "etcd.db\nkadm.json\nkadm.json.sha256"
    );
    println!("{}", timed("verify", || cp.ok(manual("Check one")?))?);
    cp.ok("not pgrep -f name=scratc[h]; not ls /var/lib/kadm/scratch-etcd")?;
    settled(&cp)?;
    for (command, words) in [
        ("verify cut.age --identity key.txt", "cut short"),
        ("verify --identity other.txt", "not encrypted to a key in other.txt"),
        ("restore whole.age --force", "--identity"),
        ("restore whole.age --force --identity cluster.yaml", "not a file of age's private keys"),
        ("restore plain.tar --force --identity key.txt", "not encrypted"),
        ("snapshot s3://backups/one/mine.db", "kadm etcd backup"),
    ] {
        refuses(&cp, &format!("kadm etcd {command}"), 3, &[words])?;
    }
    describe(&lab, &cp, &bucket([LOGINS[0][0], "wrong-secret-key"]))?;
    refuses(&cp, APPLY, 3, &["refuses the login"])?;
    describe(&lab, &cp, &format!("interval: 0s, {}", bucket(LOGINS[0])))?;
    cp.ok(APPLY)?;

    // This one takes several parts, and the storage dies after the first.
    cp.ok(&format!("for n in $(seq 30); do head -c 1000000 /dev/urandom | {ETCDCTL} put filler/$n; done"))?;
    let before = cp.ok(STORED)?;
    let cutter = storage.spawn(
        "taken() { cat /sys/class/net/eth0/statistics/rx_bytes; }; start=$(taken)
        for _ in $(seq 3000); do if (( $(taken) > start + 9000000 )); then systemctl stop storage; exit; fi; sleep 0.01; done; exit 1",
    )?;
    fails(&cp, "kadm etcd backup", 5, &["cannot upload"])?;
    cutter.succeed()?;
    storage.ok("systemctl start storage")?;
    prints(&cp, STORED, &before)?;
    let newest = eventually("a backup", MINUTE, || cp.ok("kadm etcd backup -o json | jq -r '.path // empty'"))?;

    new.write("/root/key.txt", cp.read("/root/key.txt")?)?;
    cp.power_off()?;
    let login = |[access, secret]: [&str; 2]| {
        format!("export AWS_ENDPOINT_URL={URL} AWS_ACCESS_KEY_ID={access} AWS_SECRET_ACCESS_KEY={secret}")
    };
    let restore = format!("kadm etcd restore {newest} --identity key.txt --lost cp1 --force");
    refuses(&new, &format!("{}; {restore}", login([LOGINS[1][0], "wrong"])), 3, &["refuses the login"])?;
    refuses(&new, &format!("AWS_ENDPOINT_URL={URL} {restore}"), 3, &["no login"])?;
    new.ok(&format!("{}; kadm etcd list s3://{BUCKET}/one | grep {newest}", login(LOGINS[1])))?;
    let said = timed("a restore from the bucket", || new.ok(&format!("{}; {restore}", login(LOGINS[1]))))?;
    assert_eq!(new.ok("kubectl get secret kept -o jsonpath={.data.word} | base64 -d")?, "planted");
    let sleeper = worker.ok("pgrep -fx 'sleep 9000'")?;
    let repoint = said.lines().last().filter(|_| said.contains("old address: w1.")).unwrap_or("false");
    worker.ok(repoint)?;
    eventually("the worker's pod", MINUTE, || new.ok("kubectl exec stays -- true"))?;
    assert_eq!(worker.ok("pgrep -fx 'sleep 9000'")?, sleeper);
    [&new, &worker].into_iter().try_for_each(is_well)?;

    // The login comes with a join, and a new one reaches every control-plane node.
    let second = lab.add_node("cp3")?;
    join_control_plane(&new, &[&second])?;
    second.ok("kadm etcd backup")?;
    describe(&lab, &new, &format!("interval: 0s, {}", bucket(LOGINS[1])))?;
    new.ok(APPLY)?;
    second.ok("grep second-secret-key /etc/kubernetes/kadm/backup-login.json; not grep -r first-secret-key /etc/kubernetes; kadm etcd backup").map(drop)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_agent_warns_before_the_quota_and_gives_unused_space_back() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    cp.ok(&format!("sed -i 's/^  local:/&\\n    extraArgs: [{{name: quota-backend-bytes, value: 160000000}}]/' cluster.yaml; {STATIC_INIT}"))?;
    join(&cp, &worker)?;
    cp.ok(&format!("for n in $(seq 120); do head -c 1000000 /dev/urandom | {ETCDCTL} put filler/$n; done"))?;
    complains(&cp, "of its quota")?;
    eventually("the Event", MINUTE, || cp.ok("sleep 1; kubectl get events | grep EtcdNearQuota"))?;
    ensure!(metric(&cp, "kadm_etcd_size_bytes")? > 120_000_000 && metric(&cp, "kadm_etcd_quota_bytes")? == 160_000_000);
    unnoticed("the agent defragments", &cp, &worker, || {
        cp.ok(&format!("{ETCDCTL} compact --physical $({ETCDCTL} del --prefix filler -w json | jq .header.revision)"))?;
        prints(&cp, "sleep 1; find /var/lib/etcd/member/snap -name db -size -20M | wc -l", "1")
    })?;
    is_well(&cp)
}
