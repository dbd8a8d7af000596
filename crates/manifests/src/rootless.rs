//! The accounts and the file owners that the RootlessControlPlane gate needs.

use kadm_components::rootless::Accounts;
use kadm_config::{Component, Master, release::Gate};
use kadm_engine::{Error, Plan, Result, Step};
use kadm_host::Files;

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";

/// The accounts that this machine has or would get, if the gate is on.
pub fn accounts(files: &Files, master: &Master) -> Result<Option<Accounts>> {
    if !master.cluster.gate(Gate::RootlessControlPlane) {
        return Ok(None);
    }
    let read = |path| files.read_text(path).map(Option::unwrap_or_default);
    Accounts::new(&read(USERS)?, &read(GROUPS)?, &read("/etc/login.defs")?).map(Some).map_err(|cause| {
        Error::input(format!("RootlessControlPlane: {cause}"))
            .remedy("remove that account, or widen the system range in /etc/login.defs")
    })
}

/// Plans the accounts, and gives each component its files. This must come before the manifests.
pub fn plan(master: &Master, accounts: &Accounts, components: &[Component]) -> Plan {
    let lines = [(GROUPS, &accounts.new_groups), (USERS, &accounts.new_users)];
    let lines = lines.map(|(path, lines)| Step::Appended(path, lines.clone()));
    let etcd = master.cluster.local_etcd().filter(|_| components.contains(&Component::Etcd));
    let data = etcd.map(|etcd| Step::PrivateFolder(etcd.data_dir.to_string()));
    let owners = components.iter().flat_map(|component| accounts.ownerships(master, *component)).map(Step::Owned);
    lines.into_iter().chain(data).chain(owners).collect()
}
