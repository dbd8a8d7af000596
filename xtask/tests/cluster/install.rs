//! Each way to install kadm, on nodes that have no other copy of it.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use xtask::{Counter, Lab, Node, Workspace, dist, lab};

use crate::support::*;

/// A control-plane node and a worker that were given `files` and ran `install`, and have made a cluster with what that
/// left.
fn cluster(lab: &Lab, files: &[&Path], install: &str) -> Result<[Node; 2]> {
    let nodes = lab.add_nodes(["cp1", "w1"])?;
    for node in &nodes {
        for file in files {
            node.write(
                &format!("/root/{}", file.file_name().context("a file has no name")?.display()),
                fs::read(file)?,
            )?;
        }
        node.ok(&format!("rm /usr/local/bin/kadm\n{install}"))?;
    }
    nodes[0].ok(INIT)?;
    join(&nodes[0], &nodes[1])?;
    schedules(&nodes[0]).map(|()| nodes)
}

/// The first shell block under a heading of the page on installing.
fn steps(heading: &str) -> Result<&'static str> {
    block(include_str!("../../../docs/installing.md"), heading)
}

#[test]
#[ignore = "it makes a release build; `cargo xtask sweep` runs it"]
fn from_the_tarball() -> Result<()> {
    let (dist, lab) = (dist::build()?, lab!()?);
    let [cp, _] = cluster(&lab, &[&dist.tarball, &dist.checksums], steps("From the tarball")?)?;
    // It runs where there is no C library, and finds a name whatever modules the machine lists.
    cp.ok("mkdir empty; cp /usr/local/bin/kadm empty/; chroot empty /kadm version
               test -f /usr/local/share/man/man1/kadm-init.1.gz")?;
    let other = lab.add_node("w2")?;
    other.write("/usr/local/bin/kadm", fs::read(&dist.binary)?)?;
    other.ok("echo 'hosts: absent' >/etc/nsswitch.conf; echo '10.77.0.11 cp1' >>/etc/hosts")?;

    let line = cp.ok("kadm token create -o json | jq -r .kubeadmCommand")?;

    other.ok(&line.replace("kubeadm join 10.77.0.11", "kadm join cp1")).map(drop)
}

#[test]
#[ignore = "it makes a release build; `cargo xtask sweep` runs it"]
fn from_the_package_which_is_then_upgraded_and_removed() -> Result<()> {
    let (dist, lab) = (dist::build()?, lab!()?);
    let [cp, worker] = cluster(&lab, &[&dist.package, &dist.checksums], steps("From the Debian package")?)?;
    cp.ok("silent dpkg --verify kadm; zgrep -q 'join' /usr/share/man/man1/kadm.1.gz
               test -s /usr/share/zsh/vendor-completions/_kadm -a -s /usr/share/fish/vendor_completions.d/kadm.fish")?;
    let complete =
        ". /usr/share/bash-completion/completions/kadm; COMP_WORDS=(kadm tok) COMP_CWORD=1; _kadm kadm tok kadm";
    assert_eq!(cp.ok(&format!("{complete}; echo $COMPREPLY"))?, "token");

    for node in [&cp, &worker] {
        node.ok("dpkg-deb --raw-extract kadm_*.deb next; printf new >>next/usr/bin/kadm; rm next/DEBIAN/md5sums
                 sed -i 's/^Version: .*/&+1/' next/DEBIAN/control; dpkg-deb -Znone --build next next.deb")?;
    }
    settled(&cp)?;
    let through_proxy = Counter::start_with(&worker, &cp, PROXY, Duration::from_secs(5))?;
    counted("a new package", through_proxy, Duration::from_secs(2), || {
        for node in [&cp, &worker] {
            node.ok("dpkg --install next.deb")?;
            prints(node, "tail -c 3 /proc/$(systemctl show --value -p MainPID kadm-agent)/exe", "new")?;
        }
        schedules(&cp)
    })?;
    let before = fingerprint(&worker)?;
    worker.ok(&cp.ok("kadm token create --print-join-command")?)?;
    same(&before, &fingerprint(&worker)?)?;

    let said = [cp.ok("dpkg --remove kadm")?, worker.ok("dpkg --remove kadm")?];
    ensure!(said.iter().all(|it| it.contains("stays a node") && it.contains("bin/kadm reset")), "{said:?}");
    ensure!(said[0].contains("is self-hosted") && !said[1].contains("is self-hosted"), "{said:?}");
    cp.power_cycle()?;
    schedules(&cp)?;
    cp.ok("/var/lib/kadm/bin/kadm phase selfhost --undo")?;
    assert_eq!(cp.ok("ls /etc/kubernetes/manifests")?, STATIC_MANIFESTS);
    worker.ok("/var/lib/kadm/bin/kadm reset --force; test ! -e /var/lib/kadm/bin").map(drop)
}

#[test]
#[ignore = "it makes a release build; `cargo xtask sweep` runs it"]
fn from_the_last_commit_with_cargo_install() -> Result<()> {
    let workspace = Workspace::read()?;
    let root = workspace.target().join("installed");
    let mut install: Command = xtask::cargo();
    install.current_dir("/").args(["install", "--locked", "--force", "kadm", "--git"]);
    install.arg(format!("file://{}", workspace.root().display())).arg("--root").arg(&root);
    // The crates of others are then built only once.
    ensure!(install.arg("--target-dir").arg(workspace.target()).status()?.success(), "`cargo install` failed");
    cluster(&lab!()?, &[&root.join("bin/kadm")], "install -m 755 kadm /usr/local/bin/").map(drop)
}
