//! Watches the runtime and the kubelet during a wait, and names a sure failure as soon as there is one.

mod log;

use std::time::Duration;

use jiff::Timestamp;
use kadm_components::Pod;
use kadm_config::{Component, Node};
use kadm_host::{
    Files,
    cri::{Container, Origin, Runtime, State},
    load,
    systemd::{self, KUBELET},
};
pub use log::{is_passing, telling_lines};
use tokio::time::Instant;

use crate::{Error, Kind, Result};

pub const PULL_REMEDY: &str = "check the image's name (imageRepository, imageTag, kubernetesVersion) and that the \
                               runtime can reach the registry and log in, or use `kadm config images import`";

const INTERVAL: Duration = Duration::from_millis(500);
/// Asking systemd and the journal costs a process each time.
const SLOW_INTERVAL: Duration = Duration::from_secs(2);
/// A restart of the runtime leaves containers running, and takes less than this.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(8);
/// A component that dies this often for a passing reason is not going to recover.
const PASSING_EXITS: usize = 3;

pub struct Lookout {
    runtime: Runtime,
    since: Timestamp,
    expected: Vec<(Origin, Pod)>,
    exits: Vec<Container>,
    next: Instant,
    next_slow: Instant,
    runtime_seen: Instant,
}

impl Lookout {
    /// Looks after `expected` pods. What happened before `since` does not count.
    pub fn new(node: &Node, since: Timestamp, origin: Origin, expected: &[Pod]) -> Self {
        let now = Instant::now();
        Self {
            runtime: Runtime::at(&node.cri_socket),
            since,
            expected: expected.iter().map(|pod| (origin, pod.clone())).collect(),
            exits: Vec::new(),
            next: now,
            next_slow: now + Duration::from_secs(1),
            runtime_seen: now,
        }
    }

    /// Looks after more pods.
    pub fn expect(&mut self, origin: Origin, pods: impl IntoIterator<Item = Pod>) {
        self.expected.extend(pods.into_iter().map(|pod| (origin, pod)));
    }

    /// Fails when something has gone wrong for good. It is cheap to call often.
    pub async fn check(&mut self) -> Result<()> {
        let now = Instant::now();
        if now < self.next {
            return Ok(());
        }
        self.next = now + load::stretched(INTERVAL).min(SLOW_INTERVAL);
        let containers = match self.runtime.control_plane().await {
            Ok(containers) => containers,
            Err(_) if self.runtime_seen.elapsed() < load::stretched(RUNTIME_PATIENCE) => return Ok(()),
            Err(error) => return Err(Error::new(Kind::Component, &error).remedy(runtime_remedy(&error))),
        };
        self.runtime_seen = now;
        self.check_exits(&containers).await?;
        if now >= self.next_slow {
            self.next_slow = now + SLOW_INTERVAL;
            self.check_kubelet().await?;
            self.check_absent(&containers).await?;
        }
        Ok(())
    }

    /// Runs `wait`, unless a sure failure comes first.
    pub async fn during(&mut self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        let watch = async {
            loop {
                self.check().await?;
                tokio::time::sleep(INTERVAL).await;
            }
        };
        tokio::select! { biased; outcome = wait => outcome, failure = watch => failure }
    }

    async fn check_exits(&mut self, containers: &[Container]) -> Result<()> {
        // etcd comes first, so that the API server is not blamed for what etcd did.
        for (origin, pod) in &self.expected {
            let component = pod.component();
            let newest = containers.iter().find(|found| found.component == component && found.origin == *origin);
            let fresh = |found: &&Container| {
                found.state == State::Exited && found.created >= self.since && !self.exits.contains(found)
            };
            let Some(container) = newest.filter(fresh) else { continue };
            let Ok(exit) = self.runtime.exit(container).await else { continue };
            self.exits.push(container.clone());
            let lines = telling_lines(&exit.log);
            let count = self.exits.iter().filter(|exited| exited.component == component).count();
            if (exit.code != 0 && !log::is_passing(&lines)) || (count >= PASSING_EXITS && !load::is_starved()) {
                let remedy = log::remedy(&Files::default(), pod, &lines);
                return Err(Error::new(Kind::Component, format!("{component} exited with status {}", exit.code))
                    .details(lines)
                    .remedy(remedy));
            }
        }
        Ok(())
    }

    async fn check_kubelet(&self) -> Result<()> {
        let Ok(unit) = systemd::unit(KUBELET).await else { return Ok(()) };
        let message = match unit.state {
            systemd::State::Running => return Ok(()),
            systemd::State::Failed => "the kubelet exits at its start",
            _ => "the kubelet is not running",
        };
        // One that has only just started may have ended before the last manifest was written.
        let fresh = unit.started.filter(|at| *at < self.since && self.since.duration_since(*at).as_secs() < 30);
        let journal = systemd::journal(KUBELET, fresh.unwrap_or(self.since)).await;
        let own: Vec<_> = journal.into_iter().filter(|line| !line.contains(KUBELET)).collect();
        let lines = telling_lines(&own);
        Err(Error::new(Kind::Component, message).remedy(log::kubelet_remedy(&lines)).details(lines))
    }

    /// For a pod that has no container, only the kubelet's journal says why.
    async fn check_absent(&self, containers: &[Container]) -> Result<()> {
        let has_container = |origin: Origin, component: Component| {
            containers.iter().any(|found| {
                found.component == component
                    && found.origin == origin
                    && (found.is_running() || found.created >= self.since)
            })
        };
        let absent: Vec<_> =
            self.expected.iter().filter(|(origin, pod)| !has_container(*origin, pod.component())).collect();
        if absent.is_empty() {
            return Ok(());
        }
        let journal = systemd::journal(KUBELET, self.since).await;
        for (origin, pod) in absent {
            let component = pod.component();
            let name = match origin {
                Origin::Static => component.name().into(),
                Origin::SelfHosted => component.workload_name(),
                Origin::Standby => component.standby_name(),
            };
            if let Some((line, remedy)) = log::start_failure(&journal, &name) {
                return Err(Error::new(Kind::Component, format!("the kubelet cannot start {name} ({})", pod.image()))
                    .details([line])
                    .remedy(remedy));
            }
        }
        Ok(())
    }
}

pub fn runtime_remedy(error: &kadm_host::Error) -> &'static str {
    match error {
        kadm_host::Error::CriDisabled { .. } => {
            "remove \"cri\" from disabled_plugins in /etc/containerd/config.toml, then `systemctl restart containerd`"
        }
        _ => {
            "start the runtime (`systemctl start containerd`), or give `kadm init` or `kadm join` its socket with --cri-socket"
        }
    }
}
