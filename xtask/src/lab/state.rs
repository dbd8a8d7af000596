//! The lab's directory: what lies where, and the locks on it.

use std::{
    env,
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{Machine, NodeName, ProxyMode, Version, host};
use crate::digest::sha256;

pub const VARIABLE: &str = "KADM_LAB_DIR";

/// The directory of one of the labs that run side by side. The first has the number 0.
pub fn folder(number: usize) -> PathBuf {
    let first = env::var_os(VARIABLE).map_or_else(|| "/var/tmp/kadm-lab".into(), PathBuf::from);
    if number == 0 { first } else { first.with_added_extension(number.to_string()) }
}

#[derive(Clone, Debug)]
pub struct State {
    dir: PathBuf,
    xtask: PathBuf,
    proxy_mode: ProxyMode,
}

impl State {
    pub fn open(xtask: PathBuf) -> Result<Self> {
        host::require_root()?;
        let proxy_mode = ProxyMode::of_host()?;
        let dir = folder(0);
        let cannot = || format!("cannot use {} for the lab; set {VARIABLE} to another directory", dir.display());
        let plain = dir.to_str().is_some_and(|text| !text.contains([',', ':', '\\', ' ']));
        ensure!(dir.is_absolute() && plain, "{}: an absolute path with no comma, colon or space is needed", cannot());
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).with_context(cannot)?;
        // Anyone can make a directory in /var/tmp, and root runs what it finds in this one.
        ensure!(dir.metadata().with_context(cannot)?.uid() == 0, "{}: it does not belong to root", cannot());
        Ok(Self { dir: dir.canonicalize().with_context(cannot)?, xtask, proxy_mode })
    }

    /// One of xtask's hidden subcommands, for this same lab.
    pub fn internal(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.xtask);
        command.env(VARIABLE, &self.dir).args(["internal", subcommand]);
        command
    }

    pub fn xtask(&self) -> &Path {
        &self.xtask
    }

    pub fn proxy_mode(&self) -> ProxyMode {
        self.proxy_mode
    }

    /// Waits until no other run owns the lab. The kernel releases the lock of a run that is killed.
    pub fn lock(&self) -> Result<File> {
        let file = self.lock_file("lock")?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            eprintln!("lab: waiting for another run to finish with {}", self.dir.display());
        }
        file.lock().with_context(|| format!("cannot lock {}", self.dir.display()))?;
        Ok(file)
    }

    /// Waits until no other thread or process is building the named part of the cache.
    pub fn lock_cache(&self, part: &str) -> Result<File> {
        let file = self.lock_file(&format!("{part}.lock"))?;
        file.lock().with_context(|| format!("cannot lock the {part} in {}", self.dir.display()))?;
        Ok(file)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.dir.join(name);
        File::create(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    /// Begins the name of each node's cgroups. It differs by directory, so that two labs can share a machine.
    pub fn cgroup_prefix(&self) -> String {
        format!("kadm-lab-{}-", &sha256(self.dir.as_os_str().as_encoded_bytes())[..8])
    }

    /// The file that the switch's network namespace is mounted on.
    pub fn switch(&self) -> PathBuf {
        self.dir.join("switch")
    }

    pub fn cache(&self) -> PathBuf {
        self.dir.join("cache")
    }

    pub fn root(&self) -> PathBuf {
        self.cache().join("root")
    }

    pub fn releases(&self) -> PathBuf {
        self.cache().join("releases")
    }

    pub fn vm_root(&self) -> PathBuf {
        self.cache().join("vm-root")
    }

    pub fn template(&self, version: Version, machine: Machine) -> PathBuf {
        self.cache()
            .join(if machine == Machine::Virtual { "vm-templates" } else { "templates" })
            .join(version.to_string())
    }

    pub fn nodes(&self) -> PathBuf {
        self.dir.join("nodes")
    }

    pub fn node(&self, name: NodeName) -> NodeDir {
        NodeDir(self.nodes().join(name.to_string()))
    }
}

/// One node's files on the host.
pub struct NodeDir(pub PathBuf);

impl NodeDir {
    /// The node's changes to the shared root.
    pub fn upper(&self) -> PathBuf {
        self.0.join("upper")
    }

    pub fn overlay_work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn mount_point(&self) -> PathBuf {
        self.0.join("root")
    }

    pub fn var(&self) -> PathBuf {
        self.0.join("var")
    }

    /// Only a virtual machine has this.
    pub fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    pub fn is_vm(&self) -> bool {
        self.disk().exists()
    }

    /// Holds the host's id for the node's first process.
    pub fn pid_file(&self) -> PathBuf {
        self.0.join("pid")
    }

    pub fn boot_log(&self) -> PathBuf {
        self.0.join("boot.log")
    }

    /// Exists while the node is partitioned, so that a partition outlasts a power cut.
    pub fn partition_mark(&self) -> PathBuf {
        self.0.join("partitioned")
    }
}
