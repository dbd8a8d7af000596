//! `certs renew`.

use kadm_certs::renewal;
use kadm_cluster::Api;
use kadm_config::{Component, Master, layout};
use kadm_engine::{
    Error, Plan, Result, Run, connect,
    expiry::{self, Expiry},
    record::Record,
};
use kadm_host::{cri::Runtime, now};
use kadm_selfhost::change::Mover;
use serde_json::json;

use crate::session::Session;

pub async fn run(session: &mut Session, name: &str) -> Result<()> {
    let master = super::certs::master(session).await?;
    session.lock_if_root()?;
    let run = &session.run;
    let mut leaves = expiry::expiries(&run.files, &master)?;
    leaves.retain(|leaf| !leaf.is_ca && (name == "all" || leaf.name == name));
    match &leaves[..] {
        [] => return Err(Error::input(format!("this master has no {name}, since its etcd is external"))),
        [only] if only.ends.is_none() => return Err(Error::input(format!("{} does not exist", only.path))),
        _ => {}
    }
    let work = async {
        let renewed = renew(run, &master, leaves, name == "all").await?;
        put_in_use(run, &master, &renewed).await.map(|()| renewed)
    };
    let renewed = session.phase("renew", work).await?;
    session.conclude(&format!("Renewed: {}.\n", renewed.join(", ")), json!({"renewed": renewed}));
    Ok(())
}

/// Renews the leaves that exist, and gives their names. `lenient` passes over those of an external CA.
pub async fn renew(run: &Run, master: &Master, leaves: Vec<Expiry>, lenient: bool) -> Result<Vec<String>> {
    let (mut plan, mut names) = (Plan::default(), Vec::new());
    let stock = kadm_pki::KeyStock::new(master.cluster.key_algorithm());
    stock.reserve(leaves.iter().filter(|leaf| !leaf.is_ca && !leaf.external).count());
    for leaf in leaves.into_iter().filter(|leaf| leaf.ends.is_some() && !leaf.is_ca) {
        if leaf.external && lenient {
            run.warn(format!("{} is left to its external CA", leaf.name));
            continue;
        }
        plan.0.extend(renewal::renew(&run.files, master, &leaf, &stock.take()?, now())?.0);
        names.push(leaf.name);
    }
    run.apply(plan).await.map(|_| names)
}

/// Restarts the components that have started before one of these certificates of theirs was renewed. etcd reads its
/// files for each new connection.
pub async fn put_in_use(run: &Run, master: &Master, renewed: &[String]) -> Result<()> {
    if !run.files.is_live() || !kadm_host::process::is_root() {
        return Ok(());
    }
    let containers = Runtime::at(&master.node.cri_socket).control_plane().await.unwrap_or_default();
    let all = expiry::expiries(&run.files, master)?;
    let is_stale = |component: &Component| {
        let own = all.iter().filter(|leaf| renewed.contains(&leaf.name) && reader(&leaf.name) == Some(*component));
        let newest = own.filter_map(|leaf| if run.dry_run { Some(now()) } else { run.files.changed(&leaf.path) }).max();
        containers.iter().find(|it| it.component == *component).is_some_and(|it| Some(it.created) < newest)
    };
    let stale: Vec<_> = Component::CONTROL_PLANE.into_iter().filter(is_stale).collect();
    let api = connect::local(&run.files, master, layout::ADMIN_CONF).unwrap_or_else(|_| Api::absent());
    let mut master = master.clone();
    master.cluster.kadm.agent = run.files.exists(layout::AGENT_UNIT_FILE);
    let mover = Mover { run, api: &api, master: &master, limit: master.node.timeouts.control_plane.0 };
    mover.restart(Record::is_self_hosted(&run.files)?, &stale).await
}

fn reader(name: &str) -> Option<Component> {
    match name {
        "controller-manager.conf" => Some(Component::ControllerManager),
        "scheduler.conf" => Some(Component::Scheduler),
        _ => (name.starts_with("apiserver") || name == "front-proxy-client").then_some(Component::ApiServer),
    }
}
