//! The files of a profile or an inventory, and the kubelet's logins.

use kadm_config::{
    Cluster, Node, layout,
    supplies::{self, Supply},
    yaml,
};
use kadm_engine::{Error, Plan, Result, Step};
use kadm_host::Files;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    /// The first master of a cluster that has not worked yet.
    Beginner,
    Master,
    Worker,
}

pub fn plan(files: &Files, cluster: &Cluster, node: &Node, holder: Holder) -> Result<Plan> {
    let mut plan = Plan::default();
    for (path, supply) in supplies::files(cluster, node, holder != Holder::Worker) {
        if path.starts_with(layout::SUPPLY_DIR) {
            plan.push(Step::PrivateFolder(layout::SUPPLY_DIR.into()));
        }
        let content = match supply {
            Supply::Given(text)
                if path == supplies::ENCRYPTION && holder != Holder::Beginner && files.exists(&path) =>
            {
                if yaml::read_one("", &files.read_input(&path)?).ok()
                    == yaml::read_one("", text.expose().as_bytes()).ok()
                {
                    continue;
                }
                return Err(Error::input(format!(
                    "`custom_config` differs from this cluster's {path}, and kadm never replaces a key"
                ))
                .remedy(
                    "to rotate keys, edit that file on each master as Kubernetes' manual says, and the inventory alike",
                ));
            }
            Supply::Given(text) => text.expose().to_owned(),
            _ if files.exists(&path) => continue,
            Supply::Default(document) => yaml::write(&document),
            Supply::NewKey if holder == Holder::Beginner => yaml::write(&supplies::encryption(&kadm_host::random()?)),
            Supply::NewKey => {
                return Err(Error::input(format!(
                    "{path} is missing, and a new key could not read this cluster's Secrets"
                ))
                .remedy("copy it from another master, or from a backup with keys"));
            }
        };
        plan.secret(path, content);
    }
    if !node.supplies.logins.is_empty() {
        let existing = files.read(layout::KUBELET_LOGINS)?.unwrap_or_default();
        plan.secret(layout::KUBELET_LOGINS, node.supplies.logins.file_over(&existing));
    }
    Ok(plan)
}
