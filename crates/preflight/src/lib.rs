//! Phase: is this machine fit, and what does it lack?
//!
//! This crate is internal to kadm. Checks carry kubeadm's names, so that `--ignore-preflight-errors` works as before.

mod firewall;
mod images;
mod kubelet;
mod leftovers;
mod machine;
mod mounts;
mod network;
mod pod_network;
mod prepare;
mod services;

pub use images::pull_images;
use kadm_config::{Cluster, Master, Node};
use kadm_engine::{Error, Kind, Result, Run, record::Record};
pub use network::ports;
pub use prepare::{keep_drop_in, prepare, revert};

/// The node that the machine is about to become.
pub struct Candidate<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub master: Option<&'a Master>,
    /// The port of a worker's local proxy.
    pub proxy_port: Option<u16>,
    /// The record of an earlier run that began this node. What that run left is not a leftover.
    pub stored: Option<&'a Record>,
}

struct Finding {
    check: String,
    fatal: bool,
    message: String,
    remedy: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn fail(&mut self, check: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding { check: check.into(), fatal: true, message: message.into(), remedy: remedy.into() });
    }

    fn warn(&mut self, check: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding { check: check.into(), fatal: false, message: message.into(), remedy: remedy.into() });
    }

    fn report(self, run: &Run, ignored: &[String]) -> Result<()> {
        let mut failures = Vec::new();
        for Finding { check, fatal, message, remedy } in self.0 {
            if fatal && !is_ignored(ignored, &check) {
                failures.push(format!("[ERROR {check}]: {message}\n    remedy: {remedy}"));
            } else {
                run.warn(format!("[{check}] {message}; {remedy}"));
            }
        }
        if failures.is_empty() {
            return Ok(());
        }
        Err(Error::new(Kind::Preflight, "this machine is not ready, and nothing was changed")
            .details(failures)
            .remedy("mend each of these, or pass over a check with --ignore-preflight-errors=NAME"))
    }
}

/// Whether `--ignore-preflight-errors` names a check.
pub fn is_ignored(ignored: &[String], check: &str) -> bool {
    ignored.iter().any(|name| name.eq_ignore_ascii_case(check) || name.eq_ignore_ascii_case("all"))
}

/// Runs every check, and reports all failures together.
pub async fn check(run: &Run, candidate: &Candidate<'_>) -> Result<()> {
    let mut findings = Findings::default();
    machine::check(run, candidate, &mut findings).await?;
    services::check(&run.files, candidate, &mut findings).await;
    kubelet::check(&run.files, candidate, &mut findings).await?;
    network::check(candidate, &mut findings).await;
    firewall::check(candidate, &mut findings).await;
    leftovers::check(&run.files, candidate, &mut findings);
    mounts::check(candidate, &mut findings);
    pod_network::check(&run.files, candidate, &mut findings).await;
    findings.report(run, &candidate.node.registration.ignore_preflight_errors)
}

/// Checks that the version which an upgrade gives the record of this node would work here.
pub async fn check_upgrade(run: &Run, new: &Record, ignored: &[String]) -> Result<()> {
    let (cluster, node, mut findings) = (new.cluster(), new.node(), Findings::default());
    if let Some(record) = new.master() {
        services::external_etcd(&run.files, &record.master, &mut findings).await;
    }
    kubelet::would_start(&run.files, cluster, node, &cluster.version, &mut findings)?;
    findings.report(run, ignored)
}

/// kubeadm's name for a check of one path.
fn path_check(kind: &str, path: &str) -> String {
    format!("{kind}-{}", path.replace('/', "-"))
}
