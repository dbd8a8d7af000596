//! What a node that runs etcd alone gets besides a worker's files. Of the shared keys it keeps only etcd's CA.

use kadm_components::etcd::url;
use kadm_config::{Master, layout};
use kadm_discovery::directory;
use kadm_engine::{Error, Plan, Result, Run};
use kadm_host::now;
use kadm_lifecycle::membership::Applicant;

use super::{Request, discover::Found, master::survey};

pub struct EtcdNode {
    pub master: Master,
    /// etcd's CA and this member's certificates.
    pub credentials: Plan,
    /// The client URLs of members that may be running.
    pub members: Vec<String>,
}

/// Works everything out, and refuses what etcd would refuse, before anything is written.
pub async fn survey(run: &Run, request: &Request, found: &Found, mut master: Master) -> Result<EtcdNode> {
    if master.own_etcd().is_none() {
        return Err(Error::input("this cluster's etcd is external, so no node can have that role"));
    }
    let mut shared = survey::download(run, request, found, &master).await?;
    shared.retain(|path, _| path.starts_with(&master.cluster.pki("etcd/")));
    let (mut credentials, prepared) = (survey::plan_of(&master.cluster, &shared), run.files.scratch());
    credentials.pretend(&prepared);
    if !prepared.exists(master.cluster.pki("etcd/ca.crt")) {
        return Err(Error::input("an etcd node needs etcd's CA, which only a master's join string carries")
            .remedy("on a master, run `kadm token create --control-plane --print-join-command`"));
    }
    let stock = kadm_pki::KeyStock::new(master.cluster.key_algorithm());
    credentials.0.extend(kadm_certs::pki(&prepared, &master, &|name| name.starts_with("etcd-"), &stock, now())?.0);
    credentials.pretend(&prepared);

    let masters = directory::members(&found.api).await?;
    let members: Vec<_> = masters.iter().map(|it| url(it.ip(), layout::ETCD_CLIENT_PORT)).collect();
    crate::commands::etcd::version::follow_members(&prepared, &mut master, &members).await;
    Applicant { run, master: &master, members: members.clone() }.check(&prepared).await?;
    Ok(EtcdNode { master, credentials, members })
}
