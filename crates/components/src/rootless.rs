//! The RootlessControlPlane gate: each component runs as a user of its own, with kubeadm's names for them.

use kadm_config::{Component, ControlPlane, layout};
use serde_json::{Value, json};

/// The users of [`Component::ALL`]. Each has a group of the same name.
const USERS: [&str; 4] = ["kubeadm-etcd", "kubeadm-kas", "kubeadm-kcm", "kubeadm-ks"];
const KEY_READERS: &str = "kubeadm-sa-key-readers";

#[derive(Clone, Debug, Default)]
pub struct Accounts {
    users: [u32; 4],
    groups: [u32; 4],
    key_readers: u32,
    /// The lines that `/etc/passwd` lacks.
    pub new_users: String,
    /// The lines that `/etc/group` lacks.
    pub new_groups: String,
}

/// A file or a folder that a component must be able to use.
#[derive(Clone)]
pub struct Ownership {
    pub path: String,
    pub user: u32,
    pub group: u32,
    /// None for a folder, which is given away with all in it and keeps its modes.
    pub mode: Option<u32>,
}

impl Accounts {
    /// Finds the accounts in the texts of `/etc/passwd` and `/etc/group`, and gives the missing ones free ids.
    pub fn new(passwd: &str, group: &str, login_defs: &str) -> Result<Self, String> {
        let mut accounts = Self::default();
        for (index, name) in USERS.into_iter().enumerate() {
            let gid = id(group, &mut accounts.new_groups, name, name, login_defs, "GID")?;
            let uid = id(passwd, &mut accounts.new_users, name, &format!("{gid}:::/bin/false"), login_defs, "UID")?;
            (accounts.users[index], accounts.groups[index]) = (uid, gid);
        }
        accounts.key_readers =
            id(group, &mut accounts.new_groups, KEY_READERS, &USERS[1..3].join(","), login_defs, "GID")?;
        Ok(accounts)
    }

    fn of(&self, component: Component) -> (u32, u32) {
        (self.users[component as usize], self.groups[component as usize])
    }

    pub fn confine(&self, component: Component, pod: &mut Value) {
        let (user, group) = self.of(component);
        let context = &mut pod["spec"]["securityContext"];
        (context["runAsUser"], context["runAsGroup"]) = (user.into(), group.into());
        if matches!(component, Component::ApiServer | Component::ControllerManager) {
            context["supplementalGroups"] = json!([self.key_readers]);
        }
        // The API server's binary carries this capability, and cannot be started without it.
        pod["spec"]["containers"][0]["securityContext"] = match component {
            Component::ApiServer => json!({"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}}),
            _ => json!({"capabilities": {"drop": ["ALL"]}, "allowPrivilegeEscalation": false}),
        };
    }

    pub fn ownerships(&self, control_plane: &ControlPlane, component: Component) -> Vec<Ownership> {
        let (cluster, (user, group)) = (&control_plane.cluster, self.of(component));
        let own = |path: String| Ownership { path, user, group, mode: Some(0o600) };
        let pki = |name: &str| own(cluster.pki(name));
        let shared = Ownership { user: 0, group: self.key_readers, mode: Some(0o640), ..pki("sa.key") };
        let etcd = cluster.local_etcd();
        match component {
            Component::Etcd => {
                let data = etcd.map(|etcd| Ownership { mode: None, ..own(etcd.data_dir.to_string()) });
                ["etcd/server.key", "etcd/peer.key"].map(pki).into_iter().chain(data).collect()
            }
            Component::ApiServer => {
                let names = ["sa.pub", "apiserver.key", "apiserver-kubelet-client.key", "front-proxy-client.key"];
                names.into_iter().chain(etcd.map(|_| "apiserver-etcd-client.key")).map(pki).chain([shared]).collect()
            }
            Component::ControllerManager => vec![own(layout::CONTROLLER_MANAGER_CONF.into()), pki("ca.key"), shared],
            Component::Scheduler => vec![own(layout::SCHEDULER_CONF.into())],
        }
    }
}

/// The id of `name` in `table`. Failing that, a line that ends in `rest` takes the lowest free system id.
fn id(table: &str, added: &mut String, name: &str, rest: &str, login_defs: &str, kind: &str) -> Result<u32, String> {
    let limit = |end: &str| {
        let setting = format!("SYS_{kind}_{end}");
        login_defs.lines().find_map(|line| line.trim().strip_prefix(&setting)?.trim().parse::<u32>().ok())
    };
    let mut range = limit("MIN").unwrap_or(100).max(1)..=limit("MAX").unwrap_or(999);
    let entries = table.lines().chain(added.lines()).filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse::<u32>().ok()?))
    });
    let entries: Vec<_> = entries.collect();
    match entries.iter().find(|(found, _)| *found == name) {
        Some((_, id)) if range.contains(id) => return Ok(*id),
        Some((_, id)) => return Err(format!("{name} has the {kind} {id}, which is not a system account's")),
        None => {}
    }
    let free = range.find(|id| entries.iter().all(|(_, taken)| taken != id));
    let free = free.ok_or_else(|| format!("no system {kind} is free for {name}"))?;
    added.push_str(&format!("{name}:x:{free}:{rest}\n"));
    Ok(free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_are_reused_and_new_ones_take_free_system_ids() {
        let passwd = "taken:x:201:0:::\nkubeadm-kas:x:300:300:::/bin/false\n";
        let accounts = Accounts::new(passwd, "", "#SYS_UID_MIN 5\nSYS_UID_MIN\t200\n").unwrap();
        assert_eq!((accounts.users, accounts.key_readers), ([200, 300, 202, 203], 104));
        assert!(!accounts.new_users.contains("kubeadm-kas"));
        assert!(Accounts::new("kubeadm-ks:x:0:0:::", "", "").unwrap_err().contains("UID 0"));
        assert!(Accounts::new("", "", "SYS_GID_MAX 103").unwrap_err().contains(KEY_READERS));
    }
}
