//! Builds the cluster of an inventory, in the order that `kadm plan` gives.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Lab, Node, NodeName, ProxyMode, registry, side_by_side,
    version::{COREDNS, ETCD},
};
use crate::files;

/// Where each node has the inventory, with the lab's own settings added.
pub const PATH: &str = "/root/cluster.yml";

#[derive(Deserialize)]
struct Plan {
    order: Vec<Stage>,
    nodes: Vec<Value>,
}

#[derive(Deserialize)]
struct Stage {
    action: String,
    nodes: Vec<String>,
}

/// The lab node that an entry means: by its address, or by a name such as `w1`.
fn meant(entry: &Value) -> Result<NodeName> {
    let mut addresses =
        ["internal_address", "internalAddress", "address"].into_iter().filter_map(|key| entry[key].as_str());
    let address = addresses.find(|address| !address.is_empty()).unwrap_or_default();
    let mut names = NodeName::control_planes().chain(NodeName::workers());
    let found = names.find(|name| [name.to_string(), name.address().to_string()].contains(&address.to_owned()));
    found.with_context(|| format!("{address:?} is no lab node; use 10.77.0.11 to 19 or 21 to 29, or a name such as w1"))
}

/// Sets a key, unless the file does.
fn fill(inventory: &mut Value, path: &str, value: Value) {
    let place = path
        .split('.')
        .try_fold(inventory, |section, key| (section.is_object() || section.is_null()).then(|| &mut section[key]));
    if let Some(place) = place.filter(|place| place.is_null() || **place == "" || **place == json!([])) {
        *place = value;
    }
}

impl Lab {
    /// Boots the inventory's nodes, and gives each the file and its add-ons. `folder` is where those are.
    pub fn boot_inventory(&self, text: &str, folder: &Path) -> Result<Vec<Node>> {
        let mut inventory: Value = serde_saphyr::from_str(text).context("the inventory is not valid YAML")?;
        let entries = inventory["nodes"].as_array().context("the inventory has no list of `nodes`")?;
        let names = entries.iter().map(meant).collect::<Result<Vec<_>>>()?;
        let [etcd, coredns] = match self.has_registry {
            true => ["etcd", "coredns"].map(|name| format!("{}/{name}", registry::ADDRESS)),
            false => ["etcd", "coredns/coredns"].map(|name| format!("registry.k8s.io/{name}")),
        };
        inventory["kubernetes_version"] = format!("v{}", self.version).into();
        inventory["system_images"] =
            json!({"etcd": format!("{etcd}:{ETCD}-0"), "coredns": format!("{coredns}:v{COREDNS}")});
        // Zero stops kube-proxy from resizing a table that the whole machine shares.
        let flags = inventory.pointer("/services/kubeproxy/extra_args/conntrack-max-per-core");
        if flags.is_some_and(|value| value != 0 && value != "0") {
            bail!("in the lab, kube-proxy's conntrack-max-per-core must be 0");
        }
        fill(&mut inventory, "services.kubeproxy.extra_args.conntrack-max-per-core", "0".into());
        if self.proxy_mode() == ProxyMode::Nftables {
            fill(&mut inventory, "services.kubeproxy.extra_args.proxy-mode", "nftables".into());
            let mode = inventory.pointer("/services/kubeproxy/extra_args/proxy-mode");
            ensure!(
                mode.is_none_or(|mode| mode == "nftables"),
                "in this lab, kube-proxy's proxy-mode must be nftables"
            );
        }
        fill(&mut inventory, "network.plugin", "none".into());
        inventory["network"]["plugin"] = "builtin".into();
        if self.has_registry {
            let own = json!({"url": registry::ADDRESS, "user": registry::USER, "password": registry::PASSWORD, "is_default": true});
            fill(&mut inventory, "private_registries", json!([own]));
        }
        let addons = inventory["addons_include"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let addons =
            addons.filter(|path| !path.contains("://")).map(|path| Ok((path, files::read(&folder.join(path))?)));
        let addons = addons.collect::<Result<Vec<_>>>()?;

        let nodes = self.boot_all(&names)?;
        let hosts: String = nodes.iter().map(|node| format!("{} {}\n", node.address(), node.name())).collect();
        for node in &nodes {
            node.leave_pod_network_to_kadm()?;
            node.write(PATH, format!("{inventory:#}\n"))?;
            node.write("/etc/hosts", format!("127.0.0.1 localhost\n{hosts}"))?;
            addons.iter().try_for_each(|(path, content)| {
                node.write(&Path::new("/root").join(path).display().to_string(), content)
            })?;
        }
        Ok(nodes)
    }
}

/// Runs each stage on nodes from [`Lab::boot_inventory`], and gives the first control-plane node.
pub fn start(nodes: &[Node]) -> Result<&Node> {
    let any = nodes.first().context("the inventory has no node")?;
    let plan: Plan = serde_json::from_str(&any.ok(&format!("kadm plan --inventory {PATH} -o json"))?)?;
    let node = |name: &String| {
        let id = meant(plan.nodes.iter().find(|entry| entry["name"] == *name).context("the plan lacks a node")?)?;
        nodes.iter().find(|node| node.id() == id).context("a node has not booted")
    };
    let first = node(
        plan.order.first().and_then(|stage| stage.nodes.first()).context("the plan has no first control-plane node")?,
    )?;
    for Stage { action, nodes } in &plan.order {
        let command = match action.as_str() {
            "init" => "kadm init".into(),
            "apply" => "kadm apply --yes".into(),
            join => first
                .ok(&format!("kadm token create --print-join-command --control-plane={}", join == "join-with-keys"))?,
        };
        eprintln!("lab: running {action} on {}", nodes.join(", "));
        side_by_side(nodes, |name| node(name)?.ok(&format!("{command} --inventory {PATH}")))?;
    }
    Ok(first)
}
