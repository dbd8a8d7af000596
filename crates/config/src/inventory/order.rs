//! The order in which machines start, and the ports that each needs on the others.

use serde::Serialize;

use super::{Inventory, Machine, Role};
use crate::{DnsName, Endpoint, Port, Runs, layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Init,
    /// With a control-plane node's join string, which carries etcd's CA too.
    JoinWithKeys,
    /// Gives up the etcd member that the first control-plane node has founded the cluster with.
    Apply,
    Join,
}

/// The nodes of one stage may start side by side.
#[derive(Debug, Serialize)]
pub struct Stage<'a> {
    pub action: Action,
    pub nodes: Vec<&'a DnsName>,
}

/// A TCP port that a node must reach on each node that has a role, or on every node.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Need {
    pub port: u16,
    pub role: Option<Role>,
}

impl Machine {
    pub fn needs(&self) -> Vec<Need> {
        let (is_control_plane, is_member) = (self.has(Role::ControlPlane), self.has(Role::Etcd));
        let all = [
            (true, layout::API_PORT, Some(Role::ControlPlane)),
            (is_control_plane || is_member, layout::ETCD_CLIENT_PORT, Some(Role::Etcd)),
            (is_member, layout::ETCD_PEER_PORT, Some(Role::Etcd)),
            (is_control_plane, layout::KUBELET_PORT, None),
        ];
        all.into_iter().filter(|(needed, ..)| *needed).map(|(_, port, role)| Need { port, role }).collect()
    }

    pub fn endpoint(&self, port: u16) -> Endpoint {
        Endpoint { host: self.internal_address.clone(), port: Port::new(port) }
    }
}

impl Inventory {
    /// The control-plane node to start with: one that has etcd, if there is one.
    pub fn first(&self) -> &Machine {
        let endpoints = self.machines.iter().filter(|machine| machine.has(Role::ControlPlane));
        endpoints.min_by_key(|machine| !machine.has(Role::Etcd)).unwrap_or(&self.machines[0])
    }

    pub fn order<'a>(&'a self, first: &'a Machine) -> Vec<Stage<'a>> {
        let others = |action, chosen: fn(Option<Runs>) -> bool| {
            let machines = self.machines.iter().filter(|it| it.name != first.name && chosen(it.runs()));
            Stage { action, nodes: machines.map(|machine| &machine.name).collect() }
        };
        let founds = !first.has(Role::Etcd) && self.shared.cluster.etcd.external.is_none();
        let stages = [
            Stage { action: Action::Init, nodes: vec![&first.name] },
            others(Action::JoinWithKeys, |runs| matches!(runs, Some(Runs::Both | Runs::Etcd))),
            Stage { action: Action::Apply, nodes: founds.then_some(&first.name).into_iter().collect() },
            others(Action::JoinWithKeys, |runs| runs == Some(Runs::ControlPlane)),
            others(Action::Join, |runs| runs.is_none()),
        ];
        stages.into_iter().filter(|stage| !stage.nodes.is_empty()).collect()
    }

    /// The members of an external etcd.
    pub fn external_etcd(&self) -> Vec<Endpoint> {
        let urls = self.shared.cluster.etcd.external.iter().flat_map(|external| &external.endpoints);
        urls.filter_map(|url| url.split_once("://")?.1.trim_end_matches('/').parse().ok()).collect()
    }
}
