//! Snapshots, restores, a full etcd, and a new kadm binary.

use anyhow::{Result, ensure};
use xtask::{eventually, lab};

use crate::support::*;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_cluster_is_restored_in_place_and_on_a_new_machine() -> Result<()> {
    let lab = lab!()?;
    let [master, other] = lab.add_nodes(["cp1", "cp2"])?;
    let stranger = other.spawn(&format!(
        "{STATIC_INIT}; kubectl wait --for=create configmap/kube-root-ca.crt --timeout=60s; kadm etcd snapshot other.db"
    ))?;
    master.ok(INIT)?;
    stranger.succeed()?;
    master.write("/root/other.db", other.read_bytes("/root/other.db")?)?;
    let other = lab.replace(other)?;

    master.ok(&format!("kubectl create configmap kept\n{}\nkubectl create configmap lost", recipe("Back up")?))?;
    master.ok("etcdutl snapshot status backup.db; tar xf backup.tar etcd.db; etcdutl snapshot status etcd.db; rm /usr/bin/etcd{ctl,utl}")?;
    assert_eq!(master.ok("stat -c %a backup.db backup.tar | uniq")?, "600");
    master.ok(
        "head -c -1 backup.db >short.db; cp backup.tar bent.tar; printf x | dd of=bent.tar bs=1 seek=9000 conv=notrunc",
    )?;
    master.ok("head -c 99999 backup.tar >short.tar; gzip -k backup.db; tar cf foreign.tar backup.db")?;
    master.ok("mkdir again; tar xf backup.tar -C again; tar cf again.tar -C again .")?;
    settled(&master)?;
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
        refuses(&master, command, 3, &[words])?;
    }

    let version = master.ok("kubectl get configmap lost -o jsonpath={.metadata.resourceVersion}")?;
    timed("a restore in place", || master.ok(recipe("Restore")?))?;
    master
        .ok("kubectl get configmap kept; not kubectl get configmap lost; test -d /var/lib/etcd/member.before-*/wal")?;
    let stale = master
        .ok(&format!("kubectl get --raw '/api/v1/configmaps?watch=true&timeoutSeconds=5&resourceVersion={version}'"))?;
    ensure!(stale.contains("too old resource version"), "{stale}");
    schedules(&master)?;

    other.write("/root/backup.tar", master.read_bytes("/root/backup.tar")?)?;
    master.power_off()?;
    timed("a restore on a new machine", || other.ok(recipe("Rebuild on a new machine")?))?;
    assert_eq!(other.ok("kubectl get configmap kept -o name; kubectl get nodes -o name")?, "configmap/kept\nnode/cp2");
    handed_back(&other)?;
    schedules(&other)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_agent_keeps_snapshots_and_follows_its_binary_and_a_full_etcd_is_mended() -> Result<()> {
    let lab = lab!()?;
    let [master, worker] = lab.add_nodes(["cp1", "w1"])?;
    master.ok(&format!(
        "sed -i 's/^  local:/&\\n    extraArgs: [{{name: quota-backend-bytes, value: 16000000}}]/' cluster.yaml
        printf -- '---\\napiVersion: kadm/v1\\nkind: KadmConfiguration\\nsnapshots: {{interval: 5s, keep: 3}}\\n' >>cluster.yaml
        mkdir -p /var/lib/kadm/snapshots; mount -t tmpfs -o size=40m snapshots /var/lib/kadm/snapshots
        {STATIC_INIT} --discovery-service"
    ))?;
    join(&master, &worker)?;
    let list = || master.ok("ls /var/lib/kadm/snapshots");
    prints(&master, "ls /var/lib/kadm/snapshots | wc -l", "3")?;
    let early = list()?;

    let programs = "pids=$(pgrep -f '^(/var/lib/kadm/bin|/usr/local/libexec/kadm)/kadm'); for pid in $pids; do tail -c 3 /proc/$pid/exe; done";
    unnoticed("a new binary, a snapshot and a defragmentation", &master, &worker, || {
        master.ok("echo broken >/usr/local/bin/kadm.new; cp /usr/local/bin/kadm .; printf new >>kadm; mv /usr/local/bin/kadm{.new,}")?;
        eventually("the refusal", MINUTE, || master.ok("journalctl -u kadm-agent | grep 'the agent stays as it is'"))?;
        master.ok(recipe("Upgrade kadm")?)?;
        prints(&master, programs, "newnew")?;
        master.ok(recipe("Back up")?)?;
        master.ok(recipe("Give etcd's space back")?).map(drop)
    })?;
    eventually("the first three to give way", MINUTE, || {
        let now = list()?;
        ensure!(now.lines().count() == 3 && now.lines().all(|name| !early.contains(name)), "{now}");
        Ok(())
    })?;

    master.ok(&format!(
        "for _ in $(seq 40); do head -c 1000000 /dev/zero | {ETCDCTL} put filler || exit 0; done; exit 1"
    ))?;
    ensure!(status(&master)?["problems"].to_string().contains("NOSPACE"));
    // etcd overshoots its quota by a varying amount. Two snapshots of its size are to fit, so that a third needs room.
    let size: u64 = master.ok(&format!("{ETCDCTL} endpoint status -w json | jq '.[0].Status.dbSize'"))?.parse()?;
    println!("etcd stopped at {size} bytes");
    master.ok(&format!("mount -o remount,size={} /var/lib/kadm/snapshots", size * 27 / 10))?;
    prints(&master, "find /var/lib/kadm/snapshots -name 'scheduled*' -size -10M | wc -l", "0")?;
    ensure!(master.ok("df --output=pcent /var/lib/kadm/snapshots | tr -dc 0-9")?.parse::<u8>()? <= 86);
    master.ok(recipe("Give etcd's space back")?)?;
    assert_eq!(master.ok(&format!("{ETCDCTL} alarm list"))?, "");
    schedules(&master)
}
