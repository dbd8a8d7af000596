//! The node's service: a master's standbys and door, and a worker's proxy.
//!
//! This crate is internal to kadm. The agent needs no API to bring one back, and never takes the command lock.

mod control;
mod door;
mod events;
mod follow;
mod hook;
pub mod install;
mod lease;
mod masters;
mod metrics;
mod pod_network;
mod policy;
mod primary;
mod proof;
mod proxy;
mod reloads;
mod repair;
mod shared;
mod slice;
mod standby;
mod supervisor;
mod update;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kadm_config::{Component, layout};
use kadm_engine::{
    Error, Event, Kind, Reporter, Result, Run, connect,
    masters::MasterList,
    record::{Record, Role},
};
use kadm_host::Files;
use shared::Shared;
use supervisor::Supervisor;
use tokio::signal::unix::{SignalKind, signal};

/// Asking the runtime is local and cheap, and is what finds a dead primary first.
const RUNTIME_INTERVAL: Duration = Duration::from_millis(300);

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

struct Journal;

impl Reporter for Journal {
    fn report(&self, event: Event) {
        match event {
            Event::Changed { action, target, .. } => tracing::debug!("{action:?} {target}"),
            Event::Note { message } => tracing::info!("{message}"),
            Event::Warning { message } => tracing::warn!("{message}"),
            _ => {}
        }
    }
}

/// For work outside a command, which reports to the journal.
pub fn journal_run() -> Run {
    Run::new(Files::default(), Arc::new(Journal))
}

/// Runs until the process is told to end. Standbys are left running, and the next agent takes them up.
/// `chores` is the work of other phases that a node does without being asked.
pub async fn serve(chores: impl AsyncFnOnce(&Run, &Record)) -> Result<()> {
    let run = journal_run();
    let missing = || {
        Error::input(format!("{} does not exist", layout::NODE_RECORD))
            .remedy("`kadm init` and `kadm join` set the agent up")
    };
    let record = Record::load(&run.files)?.ok_or_else(missing)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(|error| Error::new(Kind::Host, error))?;
    let (shared, queue) = Shared::new(run, &record);
    if kadm_engine::agent::status().await.is_ok() {
        return Err(Error::input("an agent is running already"));
    }
    let socket = control::listen(&shared.run.files)?;
    tracing::info!("kadm agent {} on {}", env!("CARGO_PKG_VERSION"), record.node().name);
    let master_duties = async {
        let Some(master) = record.master().map(|record| &record.master) else { return std::future::pending().await };
        let supervisors = Component::CONTROL_PLANE.map(|component| Supervisor::new(&shared, master, component).run());
        tokio::join!(
            follow_runtime(&shared),
            join_all(supervisors),
            events::deliver(&shared, master, queue),
            slice::sweep(&shared, master),
            masters::follow(&shared, || connect::as_agent(&shared.run.files, master), |_| {}),
        );
    };
    let worker_duties = async {
        let Role::Worker(worker) = &record.role else { return };
        let (Some(port), files) = (worker.proxy_port, &shared.run.files) else { return };
        let take = |list: &MasterList| shared.pool.replace(files, worker.node.name.as_str(), &list.masters);
        let follow = masters::follow(&shared, || connect::from_file(files, layout::KUBELET_CONF), take);
        // In this order the pool has the masters from the disk before a client is let in.
        tokio::join!(biased; follow, proxy::serve(&shared.pool, port));
    };
    let pod_network = async {
        let files = &shared.run.files;
        let api = || {
            record.master().map_or_else(
                || connect::from_file(files, layout::KUBELET_CONF),
                |it| connect::as_agent(files, &it.master),
            )
        };
        if record.cluster().has_builtin_network() {
            pod_network::keep(&shared.run, record.cluster(), &record.node().name, api).await;
        }
    };
    let repairs = persist("repairing kadm's files", async || repair::keep(&shared.run).await);
    let duties = async {
        tokio::join!(master_duties, worker_duties, pod_network, repairs, chores(&shared.run, &record));
        std::future::pending().await
    };
    let successor = tokio::select! {
        () = duties => None,
        () = hook::serve(&shared) => None,
        () = control::serve(socket, &shared) => None,
        successor = update::follow(&shared) => Some(successor),
        _ = terminate.recv() => None,
    };
    match successor {
        Some(update::Successor::TakesListener) => tokio::select! {
            () = proxy::hand_over(&shared.pool) => {}
            _ = terminate.recv() => {}
        },
        Some(update::Successor::BindsItsOwn) => {}
        None => tracing::info!("stopping"),
    }
    Ok(())
}

/// Does a duty again whenever it ends, with pauses that grow while it keeps failing at once.
pub async fn persist(what: &str, mut duty: impl AsyncFnMut() -> Result<()>) {
    let (mut pause, mut last) = (Duration::ZERO, String::new());
    loop {
        let start = std::time::Instant::now();
        let complaint = duty().await.err().map(|error| error.0.message).unwrap_or_default();
        if !complaint.is_empty() && complaint != last {
            tracing::info!("{what}: {complaint}");
        }
        last = complaint;
        pause = if start.elapsed() > LONGEST_PAUSE { Duration::ZERO } else { pause.min(LONGEST_PAUSE) };
        pause += Duration::from_secs(1);
        tokio::time::sleep(pause).await;
    }
}

async fn follow_runtime(shared: &Shared) {
    let mut was_down = false;
    loop {
        // Containers outlive a restart of the runtime, so while it is away the last list stands.
        match shared.runtime.control_plane().await {
            Ok(containers) => {
                shared.containers.send_if_modified(|known| known.replace(containers.clone()) != Some(containers));
                was_down = false;
            }
            Err(error) if !std::mem::replace(&mut was_down, true) => tracing::warn!("{error}"),
            Err(_) => {}
        }
        tokio::time::sleep(RUNTIME_INTERVAL).await;
    }
}
