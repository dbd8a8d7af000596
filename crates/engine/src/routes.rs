//! Where each node's pods are. The masters keep this one small object, so that no worker has to watch all Nodes.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use kadm_cluster::{Locator, nodes};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::stored;

pub const CONFIG_MAP: &str = "kadm-routes";
const KEY: &str = "routes.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouteTable {
    pub nodes: BTreeMap<String, NodeRoutes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRoutes {
    pub ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
}

impl RouteTable {
    pub fn of(nodes: &[&Value]) -> Self {
        let entry = |node: &&Value| {
            let ranges = Vec::deserialize(&node["spec"]["podCIDRs"]).ok()?;
            Some((
                node["metadata"]["name"].as_str()?.into(),
                NodeRoutes { ranges, addresses: nodes::internal_addresses(node) },
            ))
        };
        Self { nodes: nodes.iter().filter_map(entry).collect() }
    }

    /// The gateway to each range of the nodes other than `own`: that node's address of the same family.
    pub fn gateways(&self, own: &str) -> BTreeMap<IpNet, IpAddr> {
        let others = self.nodes.iter().filter(|(name, _)| *name != own).map(|(_, node)| node);
        let ranges = others.flat_map(|node| node.ranges.iter().map(move |range| (*range, &node.addresses)));
        ranges
            .filter_map(|(range, own)| Some((range, *own.iter().find(|it| it.is_ipv4() == range.addr().is_ipv4())?)))
            .collect()
    }

    pub fn locator() -> Locator {
        Locator::system("ConfigMap", CONFIG_MAP)
    }

    pub fn published(config_map: &Value) -> Option<Self> {
        serde_json::from_str(config_map["data"][KEY].as_str()?).ok()
    }

    pub fn config_map(&self) -> Value {
        let metadata = json!({"name": CONFIG_MAP, "namespace": "kube-system"});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: stored::encode(self)}})
    }
}
