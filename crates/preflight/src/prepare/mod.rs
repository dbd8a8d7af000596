//! What a stock machine lacks as a node: the kubelet's drop-in, kernel settings, and CNI plugins where they are sought.

pub(crate) mod kernel;
pub(crate) mod plugins;
pub(crate) mod unit;

use std::collections::{BTreeMap, BTreeSet};

use kadm_config::{Cluster, Node, layout};
use kadm_engine::{Plan, Result, Run, Step, stored};
use kadm_host::systemd::{self, KUBELET};
use serde::{Deserialize, Serialize};

/// What kadm has changed outside its own files, so that `reset` can put it back.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Changes {
    /// The value that each setting had before.
    sysctls: BTreeMap<String, String>,
    modules: BTreeSet<String>,
    /// Each link to a CNI plugin, with its target.
    links: BTreeMap<String, String>,
    enabled_kubelet: bool,
}

impl Changes {
    /// No node depends on this file, so a damaged one stops nothing.
    fn load(run: &Run) -> Self {
        let loaded = stored::load(&run.files, layout::MACHINE_CHANGES).map_err(|error| run.warn(error.0.message));
        loaded.ok().flatten().unwrap_or_default()
    }
}

/// Makes the machine fit to run this node's kubelet, now and after a reboot. It comes before the kubelet's files.
pub async fn prepare(run: &Run, cluster: &Cluster, node: &Node) -> Result<()> {
    if !run.files.is_live() {
        return Ok(());
    }
    let (known, kubelet) = (Changes::load(run), systemd::unit(KUBELET).await?);
    let (mut changes, mut plan) = (known.clone(), unit::plan(&run.files, &kubelet)?);
    changes.enabled_kubelet |= !kubelet.enabled && !run.files.exists(layout::KUBELET_CONFIG);
    if run.changes_kernel {
        plan.0.extend(kernel::plan(&run.files, cluster, node, &mut changes).await?.0);
    }
    if cluster.has_builtin_network() {
        let links = plugins::survey(&run.files, node).await.links;
        plan.0.extend(links.iter().map(|(path, target)| Step::Link { path: path.clone(), target: target.clone() }));
        changes.links.extend(links);
    }
    // The earlier values are stored first, since a second run could no longer see them.
    let mut first = Plan::default();
    if changes != known {
        first.push(Step::PrivateFolder(layout::STATE_DIR.into()));
        first.secret(layout::MACHINE_CHANGES, stored::encode(&changes));
    }
    run.replacing().apply(Plan([first.0, plan.0].concat())).await.map(drop)
}

/// Gives a node that an earlier kadm adopted the drop-in, before anybody removes kubeadm's package from it.
pub async fn keep_drop_in(run: &Run) -> Result<()> {
    run.keeping().apply(unit::plan_drop_in(&run.files, &systemd::unit(KUBELET).await?)?).await.map(drop)
}

/// Takes back what [`prepare`] did. The kubelet and the pods must have stopped.
pub async fn revert(run: &Run) -> Result<()> {
    let changes = Changes::load(run);
    let own = changes.links.iter().filter(|(path, target)| run.files.link_target(path) == Some(target.into()));
    run.apply(own.map(|(path, _)| Step::Absent(path.into())).collect::<Plan>()).await?;
    unit::revert(run, changes.enabled_kubelet).await?;
    kernel::revert(run, &changes).await?;
    run.apply(Step::Absent(layout::MACHINE_CHANGES.into())).await.map(drop)
}
