//! Container images made from real binaries, since the lab can reach no registry.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use super::{
    ProxyMode,
    version::{COREDNS, ETCD, Version},
};
use crate::{digest::sha256, files, process::run};

/// Raise this when an image changes, so that every cache is built again.
pub const REVISION: u32 = 3;

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// Writes a release's archives to `out`, from the programs in `bin` and in the nodes' `root`.
pub fn build(root: &Path, bin: &Path, version: Version, proxy_mode: ProxyMode, out: &Path) -> Result<()> {
    files::create_dir(out)?;
    let empty = || Image::empty(root);
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        Image::component(root, bin, name)?.write(&[format!("registry.k8s.io/{name}:v{version}")], &out.join(name))?;
    }
    kube_proxy(root, bin, version, proxy_mode, out)?;
    let found = etcd(root, &root.join("usr/bin"), &out.join("etcd"))?;
    ensure!(found == ETCD, "Debian's etcd is {found}, not {ETCD}; update version.rs");

    Image { entrypoint: &["/coredns"], ..empty() }
        .file("/coredns", bin.join("coredns"))
        .write(&[format!("registry.k8s.io/coredns/coredns:v{COREDNS}")], &out.join("coredns"))?;

    let applets = run(chroot(root).args(["busybox", "--list"]))?;
    let applets = applets.lines().filter(|&name| name != "busybox");
    let busybox = empty().file("/bin/busybox", root.join("usr/bin/busybox")).links("/bin", applets, "busybox");
    busybox.write(&["lab.test/busybox:1".into()], &out.join("busybox"))?;
    let pause = ["3.10", "3.10.1"].map(|tag| format!("registry.k8s.io/pause:{tag}"));
    Image { entrypoint: &["/bin/sleep", "infinity"], ..busybox }.write(&pause, &out.join("pause"))
}

pub fn kube_proxy(root: &Path, bin: &Path, version: Version, proxy_mode: ProxyMode, out: &Path) -> Result<()> {
    files::create_dir(out)?;
    let iptables: &[&str] = match proxy_mode {
        ProxyMode::Iptables => {
            &["iptables", "iptables-restore", "iptables-save", "ip6tables", "ip6tables-restore", "ip6tables-save"]
        }
        // A configuration that does not name the mode then stops kube-proxy, and cannot harm the host.
        ProxyMode::Nftables => &[],
    };
    Image::component(root, bin, "kube-proxy")?
        .debian(&["/usr/sbin/conntrack", "/usr/sbin/nft", "/usr/sbin/xtables-nft-multi"])?
        // Without it nft lists protocols by number, and a restarted kube-proxy deletes its Services as leftovers.
        .file("/etc/protocols", root.join("etc/protocols"))
        // iptables opens its extensions at run time, so ldd lists neither them nor the libm that they need.
        .debian(&["/usr/lib/x86_64-linux-gnu/xtables", "/usr/lib/x86_64-linux-gnu/libm.so.6"])?
        .links("/usr/sbin", iptables.iter().copied(), "xtables-nft-multi")
        .write(&[format!("registry.k8s.io/kube-proxy:v{version}")], &out.join("kube-proxy"))
}

/// Writes the image of the etcd in `bin`, and gives its version. Like Kubernetes' images before 3.6, it has no etcdutl.
pub fn etcd(root: &Path, bin: &Path, stem: &Path) -> Result<String> {
    // Flags and configuration are chosen by an image's tag, so a tag must never claim another version.
    let said = run(Command::new(bin.join("etcd")).arg("--version"))?;
    let version = said.lines().find_map(|line| line.strip_prefix("etcd Version: ")).context("etcd gave no version")?;
    let libraries = Image::empty(root).debian(&[LOADER, "/lib/x86_64-linux-gnu/libc.so.6"])?;
    let image =
        ["etcd", "etcdctl"].iter().fold(libraries, |it, name| it.file(&format!("/usr/bin/{name}"), bin.join(name)));
    image.write(&[format!("registry.k8s.io/etcd:{version}-0")], stem).map(|()| version.into())
}

struct Image<'a> {
    root: &'a Path,
    entries: BTreeMap<String, Entry>,
    entrypoint: &'a [&'a str],
}

enum Entry {
    /// A file or a directory on the host.
    Copy(PathBuf),
    Link(&'static str),
}

impl<'a> Image<'a> {
    fn empty(root: &'a Path) -> Self {
        Self { root, entries: BTreeMap::new(), entrypoint: &[] }
    }

    /// conda-forge's builds use no library, but being position independent they still start through the loader.
    fn component(root: &'a Path, bin: &Path, name: &str) -> Result<Self> {
        Self::empty(root).file(&format!("/usr/local/bin/{name}"), bin.join(name)).debian(&[LOADER])
    }

    fn file(mut self, path: &str, source: PathBuf) -> Self {
        self.entries.insert(path.into(), Entry::Copy(source));
        self
    }

    /// Adds paths from the nodes' root, with the libraries that they load.
    fn debian(mut self, paths: &[&str]) -> Result<Self> {
        for &path in paths {
            // ldd fails on whatever is not dynamically linked, and that needs no libraries.
            let listing = run(chroot(self.root).args(["ldd", path])).unwrap_or_default();
            for needed in listing.split_whitespace().filter(|word| word.starts_with('/')).chain([path]) {
                // An absolute link has to be followed inside the root, not on the host.
                let real = run(chroot(self.root).args(["realpath", "-e", needed]))?;
                let source = self.root.join(real.trim().trim_start_matches('/'));
                self = self.file(needed, source);
            }
        }
        Ok(self)
    }

    fn links<'n>(mut self, dir: &str, names: impl IntoIterator<Item = &'n str>, target: &'static str) -> Self {
        self.entries.extend(names.into_iter().map(|name| (format!("{dir}/{name}"), Entry::Link(target))));
        self
    }

    /// Writes the image in the format of `docker save`, to `stem` plus `.tar`.
    fn write(&self, tags: &[String], stem: &Path) -> Result<()> {
        let path = stem.with_added_extension("tar");
        self.archive(tags, &path).with_context(|| format!("cannot make the image {}", path.display()))
    }

    fn archive(&self, tags: &[String], path: &Path) -> io::Result<()> {
        let layer = self.layer()?;
        let config = json!({
            "os": "linux",
            "architecture": "amd64",
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
            "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"], "Entrypoint": self.entrypoint},
        });
        let manifest = json!([{"RepoTags": tags, "Config": "config.json", "Layers": ["layer.tar"]}]);
        let mut archive = Builder::new(File::create(path)?);
        for (name, content) in [
            ("manifest.json", manifest.to_string().into()),
            ("config.json", config.to_string().into()),
            ("layer.tar", layer),
        ] {
            archive.append_data(&mut header(EntryType::Regular, 0o644, content.len()), name, content.as_slice())?;
        }
        archive.finish()
    }

    fn layer(&self) -> io::Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        layer.mode(tar::HeaderMode::Deterministic);
        layer.sparse(false);
        for (dir, mode) in [("etc", 0o755), ("run", 0o755), ("tmp", 0o1777)] {
            layer.append_data(&mut header(EntryType::Directory, mode, 0), dir, io::empty())?;
        }
        for (path, entry) in &self.entries {
            let path = path.trim_start_matches('/');
            match entry {
                Entry::Copy(source) if source.is_dir() => layer.append_dir_all(path, source)?,
                Entry::Copy(source) => layer.append_path_with_name(source, path)?,
                Entry::Link(target) => layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
            }
        }
        layer.into_inner()
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn chroot(root: &Path) -> Command {
    let mut command = Command::new("chroot");
    command.arg(root).args(["/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin"]);
    command
}
