//! What the agent does for other phases without being asked.

use std::time::Duration;

use kadm_agent::persist;
use kadm_certs::renewal;
use kadm_components::certificates::Ca;
use kadm_config::{Component, Master, Runs, kubeconfig::Source, layout};
use kadm_discovery::{directory, serving};
use kadm_engine::{
    Error, Kind, Plan, Result, Run, Step, connect,
    expiry::{self, Expiry},
    record::Record,
};
use kadm_host::{
    cri::Runtime,
    now,
    systemd::{KUBELET, Verb},
};
use kadm_lifecycle::{
    backup::{fence, schedule},
    guard,
};
use kadm_pki::PrivateKey;

/// The clock may be set, and somebody else may replace a certificate.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub async fn before_the_kubelet() -> Result<()> {
    let run = kadm_agent::journal_run();
    match Record::load(&run.files)?.filter(|record| record.finished).and_then(|record| record.member()) {
        Some(record) => guard::check(&run, &record).await,
        None => Ok(()),
    }
}

pub async fn run(run: &Run, record: &Record) {
    if record.finished {
        kadm_preflight::keep_drop_in(run).await.unwrap_or_else(|error| run.warn(error.0.message));
    }
    let Some(record) = &record.member() else { return };
    let renewals = persist("renewing certificates", async || renew(run, &record.master).await);
    let etcd = async {
        if record.master.own_etcd().is_some() {
            let watch = persist("guarding etcd's data", async || guard::keep(run, record).await);
            let obey = persist("asking whether the cluster was restored elsewhere", async || {
                fence::obey(run, &record.master).await
            });
            tokio::join!(watch, obey, persist("looking out for lost members", async || fence::keep(run, record).await));
        }
    };
    if record.master.runs == Runs::Etcd {
        tokio::join!(renewals, etcd);
        return;
    }
    let master = &record.master;
    let api = || connect::as_agent(&run.files, master);
    let approve = async {
        if master.cluster.kubelet.requests_serving_certificate() {
            persist("approving serving certificates", async || serving::approve(&api()?, master).await).await;
        }
    };
    let roster = async {
        if kadm_discovery::roster::is_needed(&master.cluster) {
            persist("following the nodes", async || kadm_discovery::roster::keep(run, &api()?, &master.cluster).await)
                .await;
        }
    };
    tokio::join!(
        renewals,
        roster,
        etcd,
        persist("keeping the lists of masters and tokens", async || directory::keep(run, &api()?, master).await),
        persist("taking snapshots", async || schedule::keep(run, record).await),
        approve,
    );
}

/// Renews what is due, with no API, and sleeps until the next one is.
async fn renew(run: &Run, master: &Master) -> Result<()> {
    let files = &run.files;
    let kubelet = Expiry::read(files, master, "kubelet.conf", layout::KUBELET_CONF, Ca::Kubernetes);
    let rotates =
        connect::kubeconfig(files, layout::KUBELET_CONF).is_ok_and(|it| matches!(it.key, Some(Source::File(_))));
    let (mut pause, mut outcome) = (LONGEST_SLEEP, Ok(()));
    for leaf in expiry::each(files, master)
        .into_iter()
        .chain([kubelet])
        .flatten()
        .filter(|it| !it.is_ca && !it.external && !it.ends_with_ca)
    {
        let is_kubelets = leaf.path == layout::KUBELET_CONF;
        // A kubelet that runs renews its own by nine tenths of its life.
        let Some(due) = leaf.with_left(if is_kubelets && rotates { 20 } else { 2 }) else { continue };
        if let Ok(left) = Duration::try_from(due.duration_since(now())) {
            pause = pause.min(left);
            continue;
        }
        let algorithm = master.cluster.key_algorithm();
        let key = tokio::task::spawn_blocking(move || PrivateKey::generate(algorithm)).await;
        let key = key.map_err(|error| Error::new(Kind::Host, error))??;
        let plan = if is_kubelets {
            renew_kubelets(run, master, &leaf, &key, rotates)
        } else {
            renewal::renew(files, master, &leaf, &key, now())
        };
        let renewed = async { run.apply(plan?).await.map(|_| run.note(format!("renewed {}", leaf.name))) };
        (outcome, pause) = (renewed.await.and(outcome), Duration::ZERO);
    }
    outcome.and(restart_readers(run, master).await)?;
    tokio::time::sleep(pause).await;
    Ok(())
}

fn renew_kubelets(run: &Run, master: &Master, leaf: &Expiry, key: &PrivateKey, rotates: bool) -> Result<Plan> {
    let mut plan = match rotates {
        true => kadm_manifests::kubelet::rotating(
            &master.node,
            renewal::renewed_kubeconfig(&run.files, master, leaf, key, now())?,
        )?,
        false => renewal::renew(&run.files, master, leaf, key, now())?,
    };
    plan.push(Step::Service(Verb::Restart, KUBELET));
    Ok(plan)
}

/// etcd and the API server load new certificates by themselves. The other two read their kubeconfigs only at their start.
async fn restart_readers(run: &Run, master: &Master) -> Result<()> {
    let runtime = Runtime::at(&master.node.cri_socket);
    for container in runtime.control_plane().await?.iter().filter(|container| container.is_running()) {
        let path = match container.component {
            Component::ControllerManager => layout::CONTROLLER_MANAGER_CONF,
            Component::Scheduler => layout::SCHEDULER_CONF,
            Component::Etcd | Component::ApiServer => continue,
        };
        let Ok(Expiry { ends: Some(end), life, .. }) = Expiry::read(&run.files, master, path, path, Ca::Kubernetes)
        else {
            continue;
        };
        // Certificates count whole seconds. A file that was only edited restarts nothing.
        let is_renewed = end - life + Duration::from_secs(1) > container.created
            && run.files.changed(path) > Some(container.created);
        if is_renewed && !run.files.exists(layout::PAUSE_MARK) {
            run.note(format!("restarting {} for its new certificate", container.pod_name));
            runtime.stop(container, Duration::from_secs(10)).await?;
        }
    }
    Ok(())
}
