//! What a new node is told, and how that is printed.

use kadm_cluster::Api;
use kadm_config::{CertificateKey, Cluster, Endpoint, JoinRole, JoinString, Port, layout};
use kadm_discovery::{cluster_info, directory, service, tokens::Issued};
use kadm_engine::Result;
use kadm_pki::Bundle;
use serde_json::{Value, json};

use crate::cli::Persona;

pub struct Invitation(pub JoinString);

impl Invitation {
    /// A worker's, to a master at `fallback` unless the cluster lists better ones.
    pub async fn new(api: &Api, persona: Persona, fallback: Endpoint, ca: &Bundle, issued: &Issued) -> Result<Self> {
        let (mut endpoints, mut discovery_port) = (Vec::new(), None);
        if persona == Persona::Kadm {
            endpoints = cluster_info::endpoints(api).await?;
            if service::is_deployed(api).await? {
                discovery_port = Port::new(layout::DISCOVERY_PORT);
                // A load balancer is not likely to pass the service's port on.
                let members = directory::members(api).await?.into_iter().map(Endpoint::from);
                endpoints.extend(members.filter(|member| !endpoints.contains(member)).collect::<Vec<_>>());
            }
        }
        if endpoints.is_empty() {
            endpoints.push(fallback);
        }
        let (token, expires, role) = (issued.token.clone(), issued.expires, JoinRole::Worker);
        Ok(Self(JoinString { endpoints, token, pins: ca.pins(), role, expires, discovery_port, discovery_token: None }))
    }

    /// One line to paste. With a key, it is kubeadm's line for a master.
    pub fn command(&self, persona: Persona, key: Option<&CertificateKey>) -> String {
        if (persona == Persona::Kadm && key.is_none()) || self.0.role != JoinRole::Worker {
            return format!("kadm join --token {}", self.0.expose());
        }
        let endpoint =
            self.0.endpoints.first().map(|endpoint| endpoint.or_port(endpoint.port()).to_string()).unwrap_or_default();
        let pins: String = self.0.pins.iter().map(|pin| format!(" --discovery-token-ca-cert-hash {pin}")).collect();
        let master = key.map(|key| format!(" --control-plane --certificate-key {}", key.expose())).unwrap_or_default();
        format!("{} join {endpoint} --token {}{pins}{master}", persona.name(), self.0.token.expose())
    }

    pub fn to_json(&self) -> Value {
        json!({
            "token": self.0.token,
            "expires": self.0.expires,
            "endpoints": self.0.endpoints,
            "caCertHashes": self.0.pins,
            "joinString": self.0.expose(),
            "command": self.command(Persona::Kadm, None),
            "kubeadmCommand": (self.0.role == JoinRole::Worker).then(|| self.command(Persona::Kubeadm, None)),
        })
    }
}

/// The end of `init`.
pub fn closing_words(
    persona: Persona,
    whole: bool,
    invitation: Option<&Invitation>,
    key: Option<&CertificateKey>,
    cluster: &Cluster,
) -> String {
    let masters_may_join = cluster.config.control_plane_endpoint.is_some();
    let mut text = String::new();
    if whole {
        // Scripts search kubeadm's output for this sentence.
        let done = if persona == Persona::Kubeadm {
            "Your Kubernetes control-plane has initialized successfully!"
        } else {
            "The control plane is up."
        };
        text += &format!("\n{done}\n\nTo use the cluster as root:\n\n  export KUBECONFIG={}\n\n", layout::ADMIN_CONF);
        if !cluster.has_builtin_network() {
            text += "Nodes stay NotReady until the cluster has a pod network. Install one with `kubectl apply`:\n\
                     https://kubernetes.io/docs/concepts/cluster-administration/addons/\n\n";
        }
    }
    let Some(invitation) = invitation else {
        return text
            + &format!(
                "To join a worker, get its command with `{} token create --print-join-command`.\n",
                persona.name()
            );
    };
    if masters_may_join && persona == Persona::Kubeadm {
        let line = invitation.command(persona, key) + if key.is_some() { "" } else { " --control-plane" };
        text += &format!("To join a master, run this on it as root:\n\n  {line}\n\n");
    } else if persona == Persona::Kadm {
        text += "To join a master, get its command with `kadm token create --control-plane --print-join-command`.\n\n";
    }
    text + &format!("To join a worker, run this on it as root:\n\n{}\n", invitation.command(persona, None))
}
