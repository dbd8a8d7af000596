//! The same job, as kubeadm's users and as kadm's do it.

use std::time::Duration;

use anyhow::Result;

use super::stopwatch::{self, Laps};
use crate::{Node, eventually, lab::config::PATH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Kubeadm,
    /// kadm's last release.
    Released,
    Kadm,
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Kubeadm, Self::Released, Self::Kadm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::Released | Self::Kadm => "kadm",
        }
    }

    /// Gives kubeadm and 0.2.0 what kubeadm's package and its manual would. kadm's time includes doing that itself.
    pub fn install(self, nodes: &[&Node]) -> Result<()> {
        nodes.iter().filter(|_| self != Self::Kadm).try_for_each(|node| node.prepare_for_kubeadm())
    }

    /// Runs a script, and keeps its output with the node's logs.
    pub fn run(self, node: &Node, script: &str) -> Result<()> {
        let timings = if self != Self::Kubeadm { " --timings" } else { "" };
        node.ok(&format!("{script}{timings} 2>&1 | systemd-cat -t bench")).map(drop)
    }

    pub fn init(self, cp: &Node, flags: &str) -> Result<Laps> {
        self.install(&[cp])?;
        stopwatch::until_served(cp, || self.run(cp, &format!("{} init --config {PATH} {flags}", self.name())))
    }

    /// Waits until a new cluster has nothing left to start, so that what is measured next has the machine alone.
    pub fn settle(self, cp: &Node) -> Result<()> {
        let system = "kubectl -n kube-system";
        let script = match self {
            // The lab's CoreDNS is older than kubeadm's Corefile, and would crash for as long as the cluster lives.
            Self::Kubeadm => format!(
                "if {system} get cm coredns -o yaml | grep disable; then
                   {system} get cm coredns -o yaml | sed /disable/d | {system} replace -f -
                   {system} delete pod -l k8s-app=kube-dns --wait=false
                 fi"
            ),
            Self::Released | Self::Kadm => "kadm status -o json | jq -e 'all(.components[]; .unproven == null)'".into(),
        };
        let ready = format!("sleep 1; {script}\n{system} wait --for=condition=Ready pod --all --timeout=5s");
        eventually("the cluster to settle", Duration::from_secs(180), || cp.ok(&ready)).map(drop)
    }

    pub fn invite_worker(self, cp: &Node) -> Result<String> {
        cp.ok(&format!("{} token create --print-join-command", self.name()))
    }

    pub fn invite_control_plane(self, cp: &Node) -> Result<String> {
        cp.ok(&match self {
            Self::Kubeadm => format!(
                "key=$(kubeadm init phase upload-certs --upload-certs --config {PATH} | tail -1)
                 kubeadm token create --print-join-command --certificate-key $key"
            ),
            Self::Released | Self::Kadm => "kadm token create --control-plane --print-join-command".into(),
        })
    }
}
