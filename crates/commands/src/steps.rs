//! The names of the steps. They give the subcommands, their flags and `--skip-phases`.

use kadm_plan::{Error, Result};
use kadm_state::{Phase, Selected};

/// A phase of `init` by kadm's name. Each is one or more of kubeadm's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Preflight,
    Certs,
    Kubeconfig,
    Manifests,
    Kubelet,
    Discovery,
    Addons,
    Selfhost,
}

impl Group {
    pub const ALL: [Self; 8] = [
        Self::Preflight,
        Self::Certs,
        Self::Kubeconfig,
        Self::Manifests,
        Self::Kubelet,
        Self::Discovery,
        Self::Addons,
        Self::Selfhost,
    ];

    fn row(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Preflight => {
                ("preflight", "Check this machine, and pull the images", "ignore-preflight-errors no-self-host")
            }
            Self::Certs => ("certs", "Make the CAs, their leaves and the service-account key", "root"),
            Self::Kubeconfig => ("kubeconfig", "Make the kubeconfigs", "root"),
            Self::Manifests => ("manifests", "Write the static pods", "root no-self-host"),
            Self::Kubelet => {
                ("kubelet", "Configure and start the kubelet, and wait for the control plane", "no-self-host")
            }
            Self::Discovery => {
                ("discovery", "Publish what nodes need to join, and mark this one", "no-self-host token token-ttl")
            }
            Self::Addons => ("addons", "Create kube-proxy, CoreDNS and the user's manifests", "assets required-pods"),
            Self::Selfhost => ("selfhost", "Install the agent, and move the control plane into workloads", "undo"),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn about(self) -> &'static str {
        self.row().1
    }

    /// Its flags besides those that describe the cluster.
    pub fn flags(self) -> &'static str {
        self.row().2
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// kubeadm's name, `GROUP` or `GROUP/LEAF`.
    pub path: &'static str,
    pub group: Group,
    /// None for a step that changes nothing.
    pub phase: Option<Phase>,
    pub about: &'static str,
    /// A step that kubeadm does not have has none, and no subcommand.
    pub flags: &'static [&'static str],
}

impl Step {
    pub fn first_name(&self) -> &'static str {
        self.path.split('/').next().unwrap_or_default()
    }

    pub fn leaf(&self) -> Option<&'static str> {
        self.path.split_once('/').map(|(_, leaf)| leaf)
    }

    /// The agent's work is spread over the other phases, so it has no label.
    pub(crate) fn selected(&self, label: &'static str) -> Option<Selected> {
        Some(Selected {
            phase: self.phase?,
            part: self.leaf(),
            label: Some(label).filter(|_| self.phase != Some(Phase::Agent)),
        })
    }

    /// Whether `name` is this step's path or group, or its phase.
    fn answers_to(&self, name: &str) -> bool {
        [self.path, self.first_name(), self.group.name()].contains(&name.strip_suffix("/all").unwrap_or(name))
    }
}

macro_rules! steps {
    (@) => { None };
    (@ $phase:ident) => { Some(Phase::$phase) };
    ($($group:ident $($phase:ident)? $path:literal $about:literal $([$($flags:expr),*])?;)+) => {
        &[$(Step {
            path: $path,
            group: Group::$group,
            phase: steps!(@ $($phase)?),
            about: $about,
            flags: &[$($($flags),*)?],
        }),+]
    };
}

const PKI: &str = "cert-dir dry-run kubernetes-version root";
const ENDPOINT: &str = "apiserver-advertise-address apiserver-bind-port control-plane-endpoint";
const CONF: &str = "cert-dir dry-run kubeconfig-dir kubernetes-version root";
const POD: &str = "cert-dir dry-run image-repository kubernetes-version no-self-host patches root";
const API: &str = "dry-run kubeconfig";
const ADDON: &str = "dry-run image-repository kubeconfig kubernetes-version print-manifest";
const SERVICES: &str = "service-cidr service-dns-domain";

pub static INIT: &[Step] = steps! {
    Preflight Preflight "preflight" "Check this machine, and pull the images" ["cri-socket dry-run ignore-preflight-errors image-repository"];
    Certs Certificates "certs/ca" "Make the cluster's CA" [PKI];
    Certs Certificates "certs/apiserver" "Make the API server's certificate"
        [PKI, SERVICES, "apiserver-advertise-address apiserver-cert-extra-sans control-plane-endpoint node-name"];
    Certs Certificates "certs/apiserver-kubelet-client" "Make the API server's certificate for kubelets" [PKI];
    Certs Certificates "certs/front-proxy-ca" "Make the front proxy's CA" [PKI];
    Certs Certificates "certs/front-proxy-client" "Make the front proxy's certificate" [PKI];
    Certs Certificates "certs/etcd-ca" "Make etcd's CA" [PKI];
    Certs Certificates "certs/etcd-server" "Make etcd's certificate for clients" [PKI];
    Certs Certificates "certs/etcd-peer" "Make etcd's certificate for its peers" [PKI];
    Certs Certificates "certs/etcd-healthcheck-client" "Make the certificate for checks of etcd" [PKI];
    Certs Certificates "certs/apiserver-etcd-client" "Make the API server's certificate for etcd" [PKI];
    Certs Certificates "certs/sa" "Make the key that signs service-account tokens" [PKI];
    Kubeconfig Kubeconfigs "kubeconfig/admin" "Make admin.conf" [CONF, ENDPOINT];
    Kubeconfig Kubeconfigs "kubeconfig/super-admin" "Make super-admin.conf" [CONF, ENDPOINT];
    Kubeconfig Kubeconfigs "kubeconfig/kubelet" "Make kubelet.conf" [CONF, ENDPOINT, "node-name"];
    Kubeconfig Kubeconfigs "kubeconfig/controller-manager" "Make controller-manager.conf" [CONF, ENDPOINT];
    Kubeconfig Kubeconfigs "kubeconfig/scheduler" "Make scheduler.conf" [CONF, ENDPOINT];
    Manifests Etcd "etcd/local" "Write etcd's static pod" [POD];
    Manifests Manifests "control-plane/apiserver" "Write the API server's static pod" [POD, ENDPOINT, "feature-gates service-cidr"];
    Manifests Manifests "control-plane/controller-manager" "Write the controller manager's static pod" [POD, "pod-network-cidr"];
    Manifests Manifests "control-plane/scheduler" "Write the scheduler's static pod" [POD];
    Kubelet Kubelet "kubelet-start" "Configure and start the kubelet" ["cri-socket dry-run image-repository node-name patches"];
    Kubelet WaitForControlPlane "wait-control-plane" "Wait for the kubelet and the static pods" ["dry-run"];
    Kubelet KubeletRotation "kubelet-finalize/enable-client-cert-rotation" "Let the kubelet renew its certificate" ["cert-dir dry-run"];
    Discovery UploadConfig "upload-config/kubeadm" "Store the ClusterConfiguration in the cluster" [API, "cri-socket"];
    Discovery UploadConfig "upload-config/kubelet" "Store the KubeletConfiguration in the cluster" [API, "cri-socket"];
    Discovery UploadKeys "upload-certs" "Upload the keys that control-plane nodes share" [API, "certificate-key skip-certificate-key-print upload-certs"];
    Discovery Mark "mark-control-plane" "Label and taint this node" ["dry-run node-name"];
    Discovery Tokens "bootstrap-token" "Create the tokens, their rights and cluster-info" [API, "skip-token-print"];
    Addons Addons "addon/coredns" "Create CoreDNS" [ADDON, SERVICES, "feature-gates"];
    Addons Addons "addon/kube-proxy" "Create kube-proxy" [ADDON, ENDPOINT, "pod-network-cidr"];
    Addons Assets "assets" "Create the user's manifests";
    Addons RequiredPods "required-pods" "Wait for the pods that the user named";
    Selfhost Agent "agent" "Install the agent";
    Selfhost Pivot "pivot" "Move the control plane into workloads";
    Selfhost DiscoveryService "discovery-service" "Run the discovery service";
    Discovery "show-join-command" "Say how to use and join the cluster" ["skip-token-print"];
};

const DISCOVERY: &str = "discovery-file discovery-token discovery-token-ca-cert-hash discovery-token-unsafe-skip-ca-verification dry-run \
                         tls-bootstrap-token token";
const CONTROL_PLANE: &str =
    "apiserver-advertise-address apiserver-bind-port certificate-key control-plane node-name patches";

pub static JOIN: &[Step] = steps! {
    Preflight Preflight "preflight" "Check the cluster and this machine" [DISCOVERY, CONTROL_PLANE, "cri-socket ignore-preflight-errors"];
    Certs SharedKeys "control-plane-prepare/download-certs" "For a control-plane node: fetch the shared keys" [DISCOVERY, CONTROL_PLANE];
    Certs Certificates "control-plane-prepare/certs" "For a control-plane node: make its certificates" [DISCOVERY, CONTROL_PLANE];
    Kubeconfig Kubeconfigs "control-plane-prepare/kubeconfig" "For a control-plane node: make its kubeconfigs" [DISCOVERY, CONTROL_PLANE];
    Manifests Manifests "control-plane-prepare/control-plane" "For a control-plane node: write its static pods" [DISCOVERY, CONTROL_PLANE];
    Manifests CheckEtcd "check-etcd" "For a control-plane node: check that etcd is healthy";
    Kubelet Kubelet "kubelet-start" "Get the node's certificate, and start the kubelet" [DISCOVERY, "cri-socket node-name patches"];
    Manifests Etcd "etcd-join" "For a control-plane node: add its etcd member" [DISCOVERY, CONTROL_PLANE];
    Kubelet Registration "kubelet-wait-bootstrap" "Wait until the node is registered" [DISCOVERY, "cri-socket node-name"];
    Manifests Etcd "control-plane-join/etcd" "For a control-plane node: add its etcd member" [DISCOVERY, CONTROL_PLANE];
    Discovery Mark "control-plane-join/mark-control-plane" "For a control-plane node: label and taint it" [DISCOVERY, CONTROL_PLANE];
    Kubelet WaitForControlPlane "wait-control-plane" "For a control-plane node: wait for its control plane" [DISCOVERY, CONTROL_PLANE];
};

pub static RESET: &[Step] = steps! {
    Preflight Preflight "preflight" "Ask before going on" ["dry-run force ignore-preflight-errors"];
    Manifests Etcd "remove-etcd-member" "Take this control-plane node out of etcd, and remove its data" [API, "break-quorum"];
    Kubelet Kubelet "cleanup-node" "Stop the agent, the kubelet and the pods, and remove their files" ["cert-dir cleanup-tmp-dir cri-socket dry-run"];
};

const UPGRADE: &str = "certificate-renewal dry-run etcd-upgrade kubeconfig patches";
const SKEW: &str = "allow-experimental-upgrades allow-release-candidate-upgrades force ignore-preflight-errors yes";

pub static UPGRADE_APPLY: &[Step] = steps! {
    Preflight Preflight "preflight" "Check the versions and the cluster, pull the images, and ask" [API, SKEW];
    Manifests Change "control-plane" "Take a snapshot, then move etcd and the control plane" [UPGRADE];
    Discovery UploadConfig "upload-config/kubeadm" "Store the ClusterConfiguration in the cluster" [API];
    Discovery UploadConfig "upload-config/kubelet" "Store the KubeletConfiguration, if the cluster has none" [API];
    Kubelet Kubelet "kubelet-config" "Write the kubelet's files" [API, "patches"];
    Discovery Tokens "bootstrap-token" "Create the rights that joining needs, if any is missing" [API];
    Addons Addons "addon/coredns" "Upgrade CoreDNS, after the last control-plane node" [API, "patches"];
    Addons Addons "addon/kube-proxy" "Upgrade kube-proxy, after the last control-plane node" [API, "patches"];
    Addons "post-upgrade" "Nothing: no supported release needs this step" [API];
};

pub static UPGRADE_NODE: &[Step] = steps! {
    Preflight Preflight "preflight" "For a control-plane node: check the cluster, and pull the images" [API, "ignore-preflight-errors"];
    Manifests Change "control-plane" "For a control-plane node: take a snapshot, then move etcd and the control plane" [UPGRADE];
    Kubelet Kubelet "kubelet-config" "Write the kubelet's files" [API, "patches"];
    Addons Addons "addon/coredns" "For the last control-plane node: upgrade CoreDNS" [API, "patches"];
    Addons Addons "addon/kube-proxy" "For the last control-plane node: upgrade kube-proxy" [API, "patches"];
    Addons "post-upgrade" "Nothing: no supported release needs this step" [API];
};

/// The steps that `COMMAND phase WORDS…` names, by kubeadm's names.
pub fn named(table: &[Step], words: &[String]) -> Vec<Step> {
    let name = words.join("/");
    let name = name.strip_suffix("/all").unwrap_or(&name);
    table.iter().filter(|step| step.path == name || step.first_name() == name).copied().collect()
}

/// All steps but the skipped ones. A name that is no step's is refused, since the step that was meant would run.
pub fn all_but(table: &[Step], skipped: &[String]) -> Result<Vec<Step>> {
    if let Some(unknown) = skipped.iter().find(|name| !table.iter().any(|step| step.answers_to(name))) {
        let known: Vec<_> = table.iter().map(|step| step.path).collect();
        return Err(Error::input(format!("there is no phase {unknown:?} to skip"))
            .remedy(format!("choose from {}", known.join(", "))));
    }
    Ok(table.iter().filter(|step| !skipped.iter().any(|name| step.answers_to(name))).copied().collect())
}
