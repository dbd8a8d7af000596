//! `reset`.

use kadm_config::{Kind, Master, layout};
use kadm_engine::{Error, Result, Run, connect, record::Record};
use kadm_host::facts;
use kadm_lifecycle::{adopt, reset};
use serde_json::json;

use crate::{
    phases::{self, Step, Work},
    session::Session,
    settings,
};

const LEFT_ALONE: &str = "The pod network's files in /etc/cni/net.d, kube-proxy's firewall rules and your own kubeconfigs were left alone.\n";

pub async fn run(session: &mut Session, only: Option<Vec<Step>>) -> Result<()> {
    let documents = settings::load(session, &settings::input(&session.args, &[Kind::Reset])?, &[Kind::Reset])?;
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
    let mut etcd_data = None;
    for step in &steps {
        match step.work {
            Work::Preflight if wanted.force == Some(true) || run.dry_run => {}
            Work::Preflight => {
                if !session.console.confirm("This removes the node's pods, its keys and its etcd data. Go on?") {
                    return Err(Error::input("nothing was changed, since the answer was not yes")
                        .remedy("give --force to skip the question"));
                }
            }
            Work::RemoveEtcdMember => {
                let data = reset::etcd_data(files, record.as_ref());
                let work = async {
                    reset::stop_agent(run).await?;
                    if !data.0.is_empty() {
                        leave_etcd(session, record.as_ref(), wanted.timeouts.etcd_call.0).await;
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
                    reset::remove_files(run, record.as_ref(), &cleanup).await
                };
                session.phase(step.path, work).await?;
            }
        }
    }
    let text = if run.dry_run {
        "This was a dry run: nothing was changed.\n"
    } else if cleans_up {
        LEFT_ALONE
    } else {
        ""
    };
    session.console.result(text, json!({"dryRun": run.dry_run}));
    Ok(())
}

/// A cluster that is broken is the usual reason for a reset, so a failure here is only a warning.
async fn leave_etcd(session: &Session, record: Option<&Record>, limit: std::time::Duration) {
    let run = &session.run;
    let left = async {
        let master = match record.and_then(Record::master) {
            Some(record) => record.master.clone(),
            None => adopted(run, session.args.text("kubeconfig").unwrap_or(layout::ADMIN_CONF)).await?,
        };
        reset::leave_etcd(run, &master, limit).await
    };
    if let Err(error) = left.await {
        run.warn(format!("if this master had peers, remove its etcd member there by hand: {}", error.0.message));
    }
}

async fn adopted(run: &Run, kubeconfig: &str) -> Result<Master> {
    let api = connect::from_file(&run.files, kubeconfig)?.with_deadline(std::time::Duration::from_secs(5));
    adopt::master(&run.files, kadm_discovery::stored::read(&api).await?).await
}
