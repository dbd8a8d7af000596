use std::{net::IpAddr, path::PathBuf};

use kadm_cluster::{Locator, Patch};
use kadm_components::rootless::Ownership;
use kadm_config::{Cluster, CriSocket, Login, documents::UnmountFlag};
use kadm_host::{Files, Mode, systemd::Verb};
use serde_json::Value;

use crate::Result;

pub struct FileChange<'a> {
    pub path: &'a str,
    pub old: Option<Vec<u8>>,
    pub new: &'a [u8],
}

/// One thing that should be so.
#[derive(Clone)]
pub enum Step {
    /// A `secret` file's content is never shown.
    File {
        path: String,
        content: Vec<u8>,
        mode: Mode,
        secret: bool,
    },
    /// A key and then its certificate, which change at one moment.
    KeyPair([(String, Vec<u8>, Mode); 2]),
    PrivateFolder(String),
    /// Lines for the end of a file that others own, such as `/etc/passwd`.
    Appended(&'static str, String),
    /// A path that does not exist is passed over.
    Owned(Ownership),
    Link {
        path: String,
        target: String,
    },
    /// A file or a folder that should not be there.
    Absent(PathBuf),
    /// A folder that should not be there, unless it holds something.
    AbsentIfEmpty(PathBuf),
    /// Two paths that trade places. The second need not exist.
    Swapped(String, String),
    Unmounted(PathBuf, Vec<UnmountFlag>),
    Service(Verb, &'static str),
    UnitsReloaded,
    /// A setting of the running kernel, and its value.
    Sysctl(String, String),
    /// A kernel module, and whether it should be loaded.
    Module(kadm_host::kernel::Module, bool),
    NoBridge(&'static str),
    Image(CriSocket, String, Option<Login>),
    /// The images in an archive.
    Imported(CriSocket, String),
    /// A route through a gateway, or none.
    Route(ipnet::IpNet, Option<IpAddr>),
    /// A firewall rule, and whether it should exist.
    Rule(kadm_host::routing::Rule, bool),
    NoPod {
        socket: CriSocket,
        id: String,
        name: String,
    },
    Object(Locator, Value),
    Patched(Locator, Patch, Value),
    NoObject(Locator),
    /// A pod whose kubelet will never confirm that it has stopped.
    NoDeadPod(Locator),
    Etcd(kadm_cluster::etcd::Etcd, kadm_cluster::etcd::Change),
}

impl Step {
    pub(crate) fn files(&self) -> Vec<(&str, &[u8], Mode)> {
        match self {
            Self::File { path, content, mode, .. } => vec![(path, content, *mode)],
            Self::KeyPair(pair) => {
                pair.iter().map(|(path, content, mode)| (path.as_str(), content.as_slice(), *mode)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn is_credential(&self) -> bool {
        matches!(self, Self::File { secret: true, .. } | Self::KeyPair(_))
            || matches!(self, Self::Absent(path) if path.extension().is_some_and(|end| end == "crt"))
    }
}

/// The wanted state, as plain data. Steps are carried out in order, but neighbours that need no order run together.
#[derive(Clone, Default)]
pub struct Plan(pub Vec<Step>);

impl Plan {
    pub fn push(&mut self, step: Step) -> &mut Self {
        self.0.push(step);
        self
    }

    pub fn file(&mut self, path: impl Into<String>, content: impl Into<Vec<u8>>, mode: Mode) -> &mut Self {
        self.push(Step::File { path: path.into(), content: content.into(), mode, secret: false })
    }

    pub fn secret(&mut self, path: impl Into<String>, content: impl Into<Vec<u8>>) -> &mut Self {
        self.push(Step::File { path: path.into(), content: content.into(), mode: Mode::Private, secret: true })
    }

    /// A file that all may read, but whose text would tell a reader nothing.
    pub fn certificate(&mut self, path: impl Into<String>, pem: impl Into<Vec<u8>>) -> &mut Self {
        self.push(Step::File { path: path.into(), content: pem.into(), mode: Mode::Public, secret: true })
    }

    /// Gives the certificate `stem.crt` and its key `stem.key` successors.
    pub fn key_pair(&mut self, stem: &str, certificate: String, key: &str) -> &mut Self {
        let (key, certificate) = (
            (format!("{stem}.key"), key.into(), Mode::Private),
            (format!("{stem}.crt"), certificate.into(), Mode::Public),
        );
        self.push(Step::KeyPair([key, certificate]))
    }

    pub fn absent(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.push(Step::Absent(path.into()))
    }

    /// Under the hardened profile, no file is for all to read.
    pub fn tightened(mut self, cluster: &Cluster) -> Self {
        for step in self.0.iter_mut().filter(|_| cluster.is_hardened()) {
            if let Step::File { mode: mode @ Mode::Public, .. } | Step::KeyPair([_, (.., mode)]) = step {
                *mode = Mode::Private;
            }
        }
        self
    }

    /// Lets `files` show what the plan would write.
    pub fn pretend(&self, files: &Files) {
        for (path, content, _) in self.0.iter().flat_map(Step::files) {
            files.pretend(path, Some(content.into()));
        }
    }

    /// The files that the plan would change.
    pub fn changes(&self, files: &Files) -> Result<Vec<FileChange<'_>>> {
        let mut changes = Vec::new();
        for (path, new, _) in self.0.iter().flat_map(Step::files) {
            changes.push(FileChange { path, old: files.read(path)?, new });
        }
        changes.retain(|change| change.old.as_deref() != Some(change.new));
        Ok(changes)
    }

    /// The plan that puts those files back as they are now.
    pub fn inverse(&self, files: &Files) -> Result<Self> {
        let mut plan = Self::default();
        for step in &self.0 {
            match step.clone() {
                Step::File { path, content, mode, .. } => match files.read(&path)? {
                    Some(old) if old == content => {}
                    Some(content) => plan.0.push(Step::File { path, content, mode, secret: true }),
                    None => plan.0.push(Step::Absent(path.into())),
                },
                Step::KeyPair(mut pair) => {
                    for (path, content, _) in &mut pair {
                        *content = files.read_input(path)?;
                    }
                    plan.0.push(Step::KeyPair(pair));
                }
                _ => {}
            }
        }
        Ok(plan)
    }

    /// Objects of built-in kinds.
    pub fn objects(objects: impl IntoIterator<Item = Value>) -> Self {
        objects.into_iter().map(|object| Step::Object(Locator::of(&object), object)).collect()
    }
}

impl FromIterator<Step> for Plan {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl From<Step> for Plan {
    fn from(step: Step) -> Self {
        Self(vec![step])
    }
}
