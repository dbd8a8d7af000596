//! `reset`.

use std::{path::Path, time::Duration};

use kadm_cluster::{Api, Locator, nodes};
use kadm_config::{Kind, Master, Runs, layout};
use kadm_discovery::directory;
use kadm_engine::{Error, Result, Run, connect, masters::MasterList, quorum::Quorum, record::Record};
use kadm_host::{Files, facts, network};
use kadm_lifecycle::{
    adopt,
    backup::{Source, members},
    membership, reset,
};
use serde_json::{Value, json};

use super::this;
use crate::{
    cli::Persona,
    phases::{self, Step, Work},
    session::Session,
    settings,
};

const PEER_DEADLINE: Duration = Duration::from_secs(3);
const BY_HAND: &str = "if its cluster goes on, run `kadm node remove` for this machine on a master";
const LAST: &str = "No other master answers, so this is the last one. This deletes the whole cluster for good: its data, \
                    its snapshots and its keys.";
const LEFT_ALONE: &str = "Another pod network's files in /etc/cni/net.d, kube-proxy's firewall rules and your own kubeconfigs were left alone.\n";

pub async fn run(session: &mut Session, only: Option<Vec<Step>>) -> Result<()> {
    let documents = settings::load(session, &settings::input(session, &[Kind::Reset])?, &[Kind::Reset])?;
    let wanted = &documents.reset;
    let steps = only.map_or_else(|| phases::all_but(phases::RESET, &wanted.skip_phases), Ok)?;
    let ignored = [session.args.list("ignore-preflight-errors"), wanted.ignore_preflight_errors.clone()].concat();
    if kadm_preflight::is_ignored(&ignored, "IsPrivilegedUser") { session.lock_if_root() } else { session.lock() }?;

    let (run, files) = (&session.run, &session.run.files);
    // A damaged record must not keep a machine from being cleaned.
    let record = Record::load(files).map_err(|error| run.warn(error.0.message)).unwrap_or_default();
    let known = wanted
        .cri_socket
        .clone()
        .or(record.as_ref().map(|record| record.node().cri_socket.clone()))
        .or_else(|| adopt::cri_socket(files));
    let cri_socket = documents.cri_socket(Kind::Reset, known.as_ref(), &facts::gather(known.as_ref()).await)?;
    let cleanup = reset::Cleanup {
        cri_socket,
        certificates_dir: wanted.certificates_dir.clone(),
        unmount_flags: wanted.unmount_flags.clone(),
        tmp_dir: wanted.cleanup_tmp_dir == Some(true),
    };
    let cleans_up = steps.iter().any(|step| step.work == Work::CleanUp);
    let master = if steps.iter().any(|step| step.work != Work::Preflight) {
        departing(session, record.as_ref()).await
    } else {
        None
    };
    let peer = match &master {
        Some(master) => peer(run, master).await,
        None => None,
    };
    let hints = match &peer {
        Some(peer) => membership::client_urls(peer).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let folder = reset::etcd_folder(files, record.as_ref());
    let backup = session.args.text("backup");
    if let Some(path) = backup {
        check_backup_path(files, record.as_ref(), path)?;
    }
    // kubeadm's callers reset all masters at once, and expect no refusal.
    let may_break = session.args.switch("break-quorum").unwrap_or(session.args.persona == Persona::Kubeadm);
    if let Some(master) = master.as_ref().filter(|master| !may_break && master.cluster.local_etcd().is_some())
        && folder.as_ref().is_some_and(|folder| files.exists(format!("{folder}/member")))
    {
        membership::check_leaving(files, master, &hints).await?;
    }
    if steps.iter().any(|step| step.work == Work::Preflight) {
        let is_alone = |master: &Master| master.runs != Runs::Etcd || members::on_disk(files, master).len() < 2;
        let is_last = peer.is_none() && master.as_ref().is_some_and(|it| it.own_etcd().is_some() && is_alone(it));
        let question = match (is_last, backup) {
            (false, _) => "This removes the node's pods, its keys, and its etcd data and snapshots. Go on?".into(),
            (true, None) => format!("{LAST} To keep a copy, answer no and give --backup FILE. Go on?"),
            (true, Some(path)) => format!("{LAST} A backup goes to {path} first. Go on?"),
        };
        super::show::confirm(session, wanted.force == Some(true), "force", &question)?;
    }
    if let Some(path) = backup {
        let own = this::master(session).await?;
        session.phase("backup", async { Source::find(run, &own).await?.save(run, &own, true, path).await }).await?;
    }
    let mut etcd_data = None;
    for step in &steps {
        match step.work {
            Work::Preflight => {}
            Work::RemoveEtcdMember => {
                let data = folder.as_ref().map(|folder| reset::etcd_data(files, folder)).unwrap_or_default();
                let work = async {
                    reset::stop_agent(run).await?;
                    if let Some(master) = &master {
                        let mut master = master.clone();
                        master.node.timeouts.etcd_call = wanted.timeouts.etcd_call;
                        match leave(run, &master, peer.as_ref().filter(|_| cleans_up), &hints).await {
                            Err(error) if may_break => run.warn(format!("{}; {BY_HAND}", error.0.message)),
                            outcome => outcome?,
                        }
                    }
                    // The data goes once etcd has stopped, unless nothing in this run will stop it.
                    if cleans_up { Ok(Some(data)) } else { run.apply(data).await.map(|_| None) }
                };
                etcd_data = session.phase(step.path, work).await?;
            }
            _ => {
                let work = async {
                    reset::stop_agent(run).await?;
                    reset::stop_pods(run, &cleanup.cri_socket).await?;
                    run.apply(etcd_data.take().unwrap_or_default()).await?;
                    reset::remove_pod_network(run, record.as_ref()).await?;
                    kadm_preflight::revert(run).await?;
                    reset::remove_files(run, record.as_ref(), &cleanup).await
                };
                session.phase(step.path, work).await?;
            }
        }
    }
    let mut text = String::from(if cleans_up { LEFT_ALONE } else { "" });
    if cleans_up && files.list(layout::SNAPSHOT_DIR).is_ok_and(|left| !left.is_empty()) {
        text += &format!("{} still has files of your own, or of another cluster.\n", layout::SNAPSHOT_DIR);
    }
    text.extend(backup.map(|path| format!("{path} holds the cluster's data and its private keys; keep it safe.\n")));
    session.conclude(&text, json!({"backup": backup}));
    Ok(())
}

fn check_backup_path(files: &Files, record: Option<&Record>, path: &str) -> Result<()> {
    if path == super::etcd::PIPE {
        return Err(Error::input("--backup needs a file, which is read back before anything is deleted")
            .remedy("name one, or run `kadm etcd snapshot --with-keys -` first"));
    }
    if reset::would_remove(files, record, Path::new(path)) {
        return Err(
            Error::input(format!("{path} is in a folder that the reset cleans")).remedy("choose another folder")
        );
    }
    super::etcd::check_is_free(files, path)
}

/// This machine as a master, if it is one. A cluster that is broken is the usual reason for a reset, so nothing fails here.
async fn departing(session: &Session, record: Option<&Record>) -> Option<Master> {
    if record.is_some() || adopt::check_is_master(&session.run.files).is_err() {
        return Some(record?.member()?.master);
    }
    let warn = |error: Error| session.run.warn(format!("{}; {BY_HAND}", error.0.message));
    this::adopted(session).await.map_err(warn).ok().map(|record| record.master)
}

/// Takes this master out of etcd, and through `peer` out of the cluster, unless it is the last one.
async fn leave(run: &Run, master: &Master, peer: Option<&Api>, hints: &[String]) -> Result<()> {
    let warn = |error: Error| run.warn(format!("{}; {BY_HAND}", error.0.message));
    let quorum = match master.cluster.local_etcd() {
        Some(_) => Quorum::survey(&run.files, master, hints).await.map_err(warn).ok(),
        None => None,
    };
    match peer {
        // A member that stayed in etcd would do more harm than a name that stays in a list.
        Some(peer) => delist(run, peer, master).await.unwrap_or_else(warn),
        None if quorum.as_ref().is_some_and(|quorum| quorum.voters().count() > 1) => {
            run.note(format!("this machine's Node stays in the cluster; {BY_HAND}"));
        }
        None => {}
    }
    match quorum.as_ref().and_then(|quorum| Some((quorum, quorum.own(master)?))) {
        Some((quorum, own)) => membership::remove(run, master, quorum, &own.member).await,
        None => Ok(()),
    }
}

async fn delist(run: &Run, peer: &Api, master: &Master) -> Result<()> {
    // Another machine may have taken the name of a master that was removed while it was dead.
    let node = peer.get::<Value>(&Locator::node(&master.node.name).path()).await?;
    let is_own =
        node.is_none_or(|node| nodes::internal_addresses(&node).iter().any(|it| network::addresses().contains(it)));
    reset::stop_serving(run, &master.node.cri_socket).await.unwrap_or_else(|error| run.warn(error.0.message));
    if is_own { super::node::delist(run, peer, master, &master.node.name, &[master.api.ip()]).await } else { Ok(()) }
}

/// Another master whose API is ready.
async fn peer(run: &Run, master: &Master) -> Option<Api> {
    let own = connect::at(&run.files, layout::ADMIN_CONF, &master.local_endpoint().url()).ok()?;
    let mut members = MasterList::load(&run.files).unwrap_or_default().masters;
    if members.is_empty() {
        members = directory::members(&own.with_deadline(PEER_DEADLINE)).await.ok()?;
    }
    for member in members.into_iter().filter(|member| *member != master.api) {
        let api = connect::at(&run.files, layout::ADMIN_CONF, &format!("https://{member}")).ok()?;
        if api.clone().with_deadline(PEER_DEADLINE).bytes("/readyz").await.is_ok() {
            return Some(api.with_patience(master.node.timeouts.api_call.0));
        }
    }
    None
}
