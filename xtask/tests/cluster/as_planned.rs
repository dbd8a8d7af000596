//! Compares a node's plan with what really runs on it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{Node, eventually};

use crate::support::MINUTE;

/// These depend on the machine, which a plan does not know.
const CA_FOLDERS: [&str; 3] =
    ["/etc/ca-certificates", "/usr/local/share/ca-certificates", "/usr/share/ca-certificates"];
const KUBELETS_LABELS: [&str; 3] = ["kubernetes.io/arch", "kubernetes.io/os", "kubernetes.io/hostname"];
const STANDBY_PORTS: [u64; 3] = [6444, 10357, 10359];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

/// `flags` are those that `init` was given.
pub fn check(cp: &Node, node: &Node, name: &str, flags: &str) -> Result<()> {
    let plan = node.ok(&format!("kadm plan --inventory cluster.yml --node {name} -o json {flags}"))?;
    let plan = plan.replace(&format!("<{}>", node.name()), &node.address().to_string()).replace("$(NODE_NAME)", name);
    let plan = serde_json::from_str::<Value>(&plan)?["nodes"][0].take();
    eventually(&format!("{name} to be as planned"), MINUTE, || {
        let pods = cp.ok(&format!("kubectl -n kube-system get pods --field-selector spec.nodeName={name} -o json"))?;
        let pods: Value = serde_json::from_str(&pods)?;
        items(&plan["processes"])
            .try_for_each(|it| process(node, it, &pods["items"]).with_context(|| it["name"].to_string()))?;
        let running = node.ok("pgrep -l '^(kube-|kubelet$|etcd$|kadm$)' | wc -l")?;
        ensure!(running == items(&plan["processes"]).count().to_string(), "{running} processes run");
        object(cp, name, &plan)
    })?;

    let planned: BTreeSet<_> = texts(&plan["files"]).collect();
    let others =
        planned.iter().filter(|path| !path.starts_with("/etc/kubernetes/")).copied().collect::<Vec<_>>().join(" ");
    let found = node.ok(&format!("find /etc/kubernetes {others} -type f"))?;
    assert_eq!(found.lines().collect::<BTreeSet<_>>(), planned);
    for port in items(&plan["ports"]["listen"]).filter_map(Value::as_u64).filter(|port| !STANDBY_PORTS.contains(port)) {
        node.ok(&format!("ss -Hltn sport = {port} | grep ."))?;
    }
    Ok(())
}

fn process(node: &Node, planned: &Value, pods: &Value) -> Result<()> {
    let command: Vec<_> = texts(&planned["command"]).collect();
    let pid = node.ok(&format!("pgrep -f '^(/usr/bin/)?{} '", command[0]))?;
    let read = |file: &str| node.read(&format!("/proc/{pid}/{file}"));
    let (actual, variables) = (read("cmdline")?, read("environ")?);
    let actual: Vec<_> = actual.split_terminator('\0').collect();
    let fits = |(planned, actual): (&&str, &&str)| {
        planned.split_once('<').map_or(planned == actual, |(start, _)| actual.starts_with(start))
    };
    match command[0] {
        "kubelet" => ensure!(actual.ends_with(&command[1..]), "it runs {actual:?}"),
        _ => ensure!(
            actual.len() == command.len() && command.iter().zip(&actual).all(fits),
            "it runs {actual:?}, not {command:?}"
        ),
    }
    for (name, value) in planned["environment"].as_object().into_iter().flatten() {
        let value = value.as_str().unwrap_or_default();
        let found = variables.split('\0').find_map(|it| it.strip_prefix(&format!("{name}=")));
        ensure!(found.is_some_and(|found| found == value || value.starts_with('<')), "{name} is {found:?}");
    }
    node.ok(&format!("curl -sfk --max-time 3 {}", planned["healthCheck"]))?;
    if planned["runBy"] == "systemd" {
        return Ok(());
    }

    let pod =
        items(pods).find(|pod| pod["spec"]["containers"][0]["name"] == planned["name"]).context("it has no pod")?;
    let container = &pod["spec"]["containers"][0];
    let owner = match pod["metadata"]["ownerReferences"][0]["kind"].as_str() {
        Some("Node") => "static pod",
        Some("ReplicaSet") => "Deployment",
        other => other.unwrap_or_default(),
    };
    ensure!(container["image"] == planned["image"] && planned["runBy"] == owner, "{owner} runs {}", container["image"]);
    let mount = |mount: &Value| {
        let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"])?;
        let host = volume["hostPath"]["path"].as_str().filter(|path| !CA_FOLDERS.contains(path))?;
        Some(json!({"hostPath": host, "mountPath": mount["mountPath"], "readOnly": mount["readOnly"] == true}))
    };
    let mounts: Value = items(&container["volumeMounts"]).filter_map(mount).collect();
    ensure!(mounts == planned["mounts"], "it mounts {mounts}");
    Ok(())
}

fn object(cp: &Node, name: &str, plan: &Value) -> Result<()> {
    let node: Value = serde_json::from_str(&cp.ok(&format!("kubectl get node {name} -o json"))?)?;
    let mut labels = node["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !KUBELETS_LABELS.contains(&key.trim_start_matches("beta.")));
    ensure!(plan["labels"] == Value::from(labels.clone()), "its labels are {labels:?}");
    let taints = |list: &Value| {
        items(list).map(|it| json!([it["key"], it["value"], it["effect"]]).to_string()).collect::<BTreeSet<_>>()
    };
    ensure!(taints(&node["spec"]["taints"]) == taints(&plan["taints"]), "its taints are {}", node["spec"]["taints"]);
    let mut annotations = plan["annotations"].as_object().into_iter().flatten();
    ensure!(annotations.all(|(key, value)| node["metadata"]["annotations"][key] == *value), "{}", node["metadata"]);
    Ok(())
}
