//! Snapshots, restores, a full etcd, and a new kadm binary.

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_cluster_is_restored_in_place_and_on_a_new_machine() -> Result<()> {
    let lab = lab!()?;
    let [cp, other] = lab.add_nodes(["cp1", "cp2"])?;
    let stranger = other.spawn(&format!(
        "{STATIC_INIT}; kubectl wait --for=create configmap/kube-root-ca.crt --timeout=60s; kadm etcd snapshot other.db"
    ))?;
    cp.ok(INIT)?;
    stranger.succeed()?;
    cp.write("/root/other.db", other.read_bytes("/root/other.db")?)?;
    let other = lab.replace(other)?;

    cp.ok(&format!("kubectl create configmap kept\n{}\nkubectl create configmap lost", recipe("Back up")?))?;
    cp.ok("etcdutl snapshot status backup.db; tar xf backup.tar etcd.db; etcdutl snapshot status etcd.db; rm /usr/bin/etcd{ctl,utl}")?;
    assert_eq!(cp.ok("stat -c %a backup.db backup.tar | uniq")?, "600");
    cp.ok(
        "head -c -1 backup.db >short.db; cp backup.tar bent.tar; printf x | dd of=bent.tar bs=1 seek=9000 conv=notrunc",
    )?;
    cp.ok("head -c 99999 backup.tar >short.tar; gzip -k backup.db; tar cf foreign.tar backup.db")?;
    cp.ok("mkdir again; tar xf backup.tar -C again; tar cf again.tar -C again .")?;
    settled(&cp)?;
    for (command, words) in [
        ("kadm etcd restore short.tar --force", "short.tar is damaged: it was cut short"),
        ("kadm etcd restore backup.db.gz --force", "a compressed one has to be unpacked first"),
        ("kadm etcd restore foreign.tar --force", "unpack it with tar"),
        ("echo no | kadm etcd restore again.tar", "the answer was not yes"),
        ("kadm etcd restore short.db --force", "short.db is damaged"),
        ("kadm etcd restore bent.tar --force", "checksum does not match"),
        ("kadm etcd restore other.db --force", "another cluster's"),
        ("echo no | kadm etcd restore backup.db", "the answer was not yes"),
        ("kadm etcd snapshot backup.db", "backup.db exists"),
    ] {
        refuses(&cp, command, 3, &[words])?;
    }

    let version = cp.ok("kubectl get configmap lost -o jsonpath={.metadata.resourceVersion}")?;
    timed("a restore in place", || cp.ok(recipe("Restore")?))?;
    cp.ok("kubectl get configmap kept; not kubectl get configmap lost; test -d /var/lib/etcd/member.before-*/wal")?;
    let stale = cp
        .ok(&format!("kubectl get --raw '/api/v1/configmaps?watch=true&timeoutSeconds=5&resourceVersion={version}'"))?;
    ensure!(stale.contains("too old resource version"), "{stale}");
    schedules(&cp)?;

    other.write("/root/backup.tar", cp.read_bytes("/root/backup.tar")?)?;
    cp.power_off()?;
    timed("a restore on a new machine", || other.ok(recipe("Rebuild on a new machine")?))?;
    assert_eq!(other.ok("kubectl get configmap kept -o name; kubectl get nodes -o name")?, "configmap/kept\nnode/cp2");
    handed_back(&other)?;
    schedules(&other)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_agent_keeps_snapshots_and_follows_its_binary_and_a_full_etcd_is_repaired() -> Result<()> {
    let lab = lab!()?;
    let [cp, worker] = lab.add_nodes(["cp1", "w1"])?;
    cp.ok(&format!(
        "sed -i 's/^  local:/&\\n    extraArgs: [{{name: quota-backend-bytes, value: 16000000}}]/' cluster.yaml
        printf -- '---\\napiVersion: kadm/v1\\nkind: KadmConfiguration\\nsnapshots: {{interval: 5s, keep: 3}}\\n' >>cluster.yaml
        mkdir -p /var/lib/kadm/snapshots; mount -t tmpfs -o size=40m snapshots /var/lib/kadm/snapshots
        {STATIC_INIT} --discovery-service"
    ))?;
    join(&cp, &worker)?;
    let list = || cp.ok("ls /var/lib/kadm/snapshots");
    prints(&cp, "ls /var/lib/kadm/snapshots | wc -l", "3")?;
    let early = list()?;

    let programs = "pids=$(pgrep -f '^(/var/lib/kadm/bin|/usr/local/libexec/kadm)/kadm'); for pid in $pids; do tail -c 3 /proc/$pid/exe; done";
    unnoticed("a new binary, a snapshot and a defragmentation", &cp, &worker, || {
        cp.ok("echo broken >/usr/local/bin/kadm.new; cp /usr/local/bin/kadm .; printf new >>kadm; mv /usr/local/bin/kadm{.new,}")?;
        eventually("the refusal", MINUTE, || cp.ok("journalctl -u kadm-agent | grep 'the agent stays as it is'"))?;
        cp.ok(recipe("Upgrade kadm")?)?;
        prints(&cp, programs, "newnew")?;
        cp.ok(recipe("Back up")?)?;
        cp.ok(recipe("Give etcd's space back")?).map(drop)
    })?;
    eventually("the first three to give way", MINUTE, || {
        let now = list()?;
        ensure!(now.lines().count() == 3 && now.lines().all(|name| !early.contains(name)), "{now}");
        Ok(())
    })?;

    cp.ok(&format!("for _ in $(seq 40); do head -c 1000000 /dev/zero | {ETCDCTL} put filler || exit 0; done; exit 1"))?;
    ensure!(status(&cp)?["problems"].to_string().contains("NOSPACE"));
    // etcd overshoots its quota by a varying amount. Two snapshots of its size are to fit, so that a third needs room.
    let size: u64 = cp.ok(&format!("{ETCDCTL} endpoint status -w json | jq '.[0].Status.dbSize'"))?.parse()?;
    println!("etcd stopped at {size} bytes");
    cp.ok(&format!("mount -o remount,size={} /var/lib/kadm/snapshots", size * 27 / 10))?;
    prints(&cp, "find /var/lib/kadm/snapshots -name 'scheduled*' -size -10M | wc -l", "0")?;
    ensure!(cp.ok("df --output=pcent /var/lib/kadm/snapshots | tr -dc 0-9")?.parse::<u8>()? <= 86);
    cp.ok(recipe("Give etcd's space back")?)?;
    assert_eq!(cp.ok(&format!("{ETCDCTL} alarm list"))?, "");
    schedules(&cp)
}
