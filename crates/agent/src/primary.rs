//! One component's primary, as the runtime and the process itself show it.

use std::time::{Duration, Instant};

use kadm_clients::{Probe, usable};
use kadm_components::{Pod, handover::GRACE_SECONDS};
use kadm_config::Component;
use kadm_host::{load, process};
use kadm_plan::{
    Disk,
    cause::telling_lines,
    cri::{Container, Hosting},
};

use crate::{policy::Primary, proof::Proof, shared::Shared};

/// At rest the runtime finds a dead primary. This check is for one that hangs.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

/// Long enough for three checks to time out.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Watcher {
    component: Component,
    pub state: Primary,
    /// Why it is not healthy.
    pub trouble: String,
    /// Whether it answers, be it leaving or not.
    pub answers: bool,
    last_answer: Option<Instant>,
    pub was_ever_healthy: bool,
    /// The running container, which is the newest if there are two.
    pub container: Option<Container>,
    changed: Instant,
    leaving: Vec<(String, Instant)>,
    probe: Option<(Probe, Instant)>,
    explained: Option<String>,
    /// While it fails its checks: the processor time that it has used, and when that last grew.
    progress: Option<(u64, Instant)>,
}

impl Watcher {
    pub fn new(component: Component) -> Self {
        Self {
            component,
            state: Primary::Absent,
            trouble: "the primary is not running".into(),
            answers: false,
            last_answer: None,
            was_ever_healthy: false,
            container: None,
            changed: Instant::now(),
            leaving: Vec::new(),
            probe: None,
            explained: None,
            progress: None,
        }
    }

    /// How long it has been healthy, or how long it has not.
    pub fn lasted(&self) -> Duration {
        self.changed.elapsed()
    }

    pub fn seen(&self) -> crate::proof::Seen<'_> {
        crate::proof::Seen { container: self.container.as_ref(), state: self.state, lasted: self.lasted() }
    }

    /// Whether it may still be serving. One check that fails under load does not show that it has stopped.
    pub fn may_serve(&self) -> bool {
        self.container.is_some() && self.last_answer.is_some_and(|at| at.elapsed() < load::stretched(SILENCE))
    }

    /// Whether it fails its checks while it is still at work. One that hangs uses no processor time.
    pub fn is_at_work(&self) -> bool {
        self.progress.is_some_and(|(_, grown)| grown.elapsed() < SILENCE / 2)
    }

    fn measure_progress(&mut self, is_failing: bool) {
        let container = self.container.as_ref().filter(|_| is_failing && load::is_starved());
        let ticks = container.and_then(|it| process::ticks(process::in_container(&it.id, self.component.name())?));
        self.progress =
            ticks.map(|ticks| self.progress.filter(|(before, _)| *before == ticks).unwrap_or((ticks, Instant::now())));
    }

    fn primaries<'a>(&self, containers: &'a [Container]) -> impl Iterator<Item = &'a Container> + use<'a> {
        let component = self.component;
        containers.iter().filter(move |found| found.component == component && found.hosting != Hosting::Standby)
    }

    /// Notes that whatever runs now is about to stop.
    pub fn hook_called(&mut self, containers: &[Container]) {
        self.leaving = self
            .primaries(containers)
            .filter(|found| found.is_running())
            .map(|found| (found.id.clone(), Instant::now()))
            .collect();
        self.probe = None;
    }

    /// `eager` checks its health on every call.
    pub async fn look(&mut self, shared: &Shared, containers: &[Container], proof: &Proof, eager: bool) {
        let running: Vec<_> = self.primaries(containers).filter(|found| found.is_running()).collect();
        // A container that outlives its whole grace period was not being stopped: someone else called the hook.
        let grace = Duration::from_secs(GRACE_SECONDS + 10);
        self.leaving.retain(|(id, since)| running.iter().any(|found| found.id == *id) && since.elapsed() < grace);
        let replaced = self.container.as_ref().map(|old| &old.id) != running.first().map(|new| &new.id);
        self.container = running.first().copied().cloned();
        if replaced {
            (self.probe, self.last_answer) = (None, None);
        }
        let failure = match running.first() {
            None => Some(String::new()),
            Some(container) => match proof.uselessness(container) {
                Some(reason) => Some(reason),
                None => self.check(shared, proof.latest_spec(), eager).await.err(),
            },
        };
        self.measure_progress(failure.is_some());
        self.answers = failure.is_none();
        self.last_answer = self.answers.then(Instant::now).or(self.last_answer);
        let state = match failure {
            _ if running.is_empty() => Primary::Absent,
            _ if !self.leaving.is_empty() => Primary::Leaving,
            Some(failure) => {
                self.trouble = format!("the primary is not ready: {failure}");
                Primary::Unwell
            }
            None => Primary::Healthy,
        };
        match state {
            Primary::Leaving => self.trouble = "the primary is stopping".into(),
            Primary::Absent => self.explain_absence(shared, containers).await,
            Primary::Healthy => self.was_ever_healthy = true,
            Primary::Unwell => {}
        }
        if (state == Primary::Healthy) != (self.state == Primary::Healthy) || (replaced && state == Primary::Healthy) {
            self.changed = Instant::now();
        }
        self.state = state;
    }

    async fn check(&mut self, shared: &Shared, spec: Option<&Pod>, eager: bool) -> Result<(), String> {
        let files = &shared.run.machine.files;
        // A failure drops the client, so the next check makes a new connection and reads renewed credentials.
        let (probe, outcome) = match self.probe.take() {
            Some((probe, at)) if !eager && at.elapsed() < IDLE_INTERVAL => {
                self.probe = Some((probe, at));
                return Ok(());
            }
            Some((probe, _)) => {
                let outcome = probe.quick().await;
                (probe, outcome)
            }
            None => {
                let default = || {
                    Probe::at(files, self.component, &format!("https://127.0.0.1:{}", self.component.default_port()))
                };
                let probe = spec.map_or_else(default, |pod| Probe::of(files, pod)).map_err(|error| error.0.message)?;
                let outcome = probe.thorough().await;
                if outcome.is_ok() && self.component == Component::ApiServer {
                    no_worse_than_standby(shared, spec.map_or(self.component.default_port(), Pod::port)).await?;
                }
                (probe, outcome)
            }
        };
        outcome.map(|()| self.probe = Some((probe, Instant::now()))).map_err(|error| error.to_string())
    }

    async fn explain_absence(&mut self, shared: &Shared, containers: &[Container]) {
        let last = self.primaries(containers).next();
        if self.state == Primary::Absent && self.explained.as_ref() == last.map(|last| &last.id) {
            return;
        }
        self.explained = last.filter(|last| last.state == kadm_plan::cri::State::Exited).map(|last| last.id.clone());
        let exit = match last {
            Some(last) => shared.runtime.exit(&last.id).await.ok().filter(|exit| exit.code != 0),
            None => None,
        };
        self.trouble = match exit {
            // These are a signal's and a power cut's. The log's last line is then no cause.
            Some(exit) if exit.code > 128 => format!("the primary was killed (status {})", exit.code),
            Some(exit) => format!(
                "the primary exited with status {}: {}",
                exit.code,
                telling_lines(&exit.log).pop().unwrap_or_default()
            ),
            None => "the primary is not running".into(),
        };
    }
}

/// Fails only for a fault that the standby does not have, and that is therefore the primary's own.
async fn no_worse_than_standby(shared: &Shared, port: u16) -> Result<(), String> {
    let (files, component) = (&shared.run.machine.files, Component::ApiServer);
    let check = async |port| usable::api_server(files, &shared.node, port, shared.is_self_hosted(component)).await;
    if !files.exists(component.standby_manifest_path()) {
        return Ok(());
    }
    match check(port).await {
        Err(fault) if check(component.standby_port()).await.is_ok() => Err(fault),
        _ => Ok(()),
    }
}
