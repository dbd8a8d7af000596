//! One component's standby: a static pod made from the known-good spec, or from an earlier one if that does not start.

use std::time::{Duration, Instant};

use kadm_clients::Probe;
use kadm_components::{Pod, handover};
use kadm_config::{Component, layout};
use kadm_host::{cri::Runtime, load, process};
use kadm_plan::{
    Disk, Mode, Result, Step, cause,
    cri::{Container, Hosting, INCARNATION, State},
    systemd,
};
use kadm_reconcile::Run;
use kadm_state::known_good::KnownGood;

/// The kubelet's back-off grows to minutes. A standby that has exited is made a new pod instead, at most this often.
const RETRY: Duration = Duration::from_secs(10);
/// By then a kubelet has refused the pod, or cannot mount or pull what it needs.
const START_LIMIT: Duration = Duration::from_secs(60);
/// A new server refuses its clients only until its caches are full.
const REFUSAL_LIMIT: Duration = Duration::from_secs(15);
const REMINDER: Duration = Duration::from_secs(1);
const READY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Standby {
    component: Component,
    incarnation: String,
    /// Which of [`KnownGood::in_turn`] it runs.
    pub attempt: usize,
    /// Its spec, with the files as it was last given them, or as they were when it was started without them.
    offered: Option<KnownGood>,
    /// Whether it reads files that no server has been proven with.
    is_on_live_files: bool,
    started: Instant,
    reminded: Instant,
    probe: Option<Probe>,
    last_ready: Option<Instant>,
    refusing_since: Option<Instant>,
    weighted: Option<u32>,
}

fn folder(component: Component) -> String {
    format!("{}/{component}", layout::STANDBY_DIR)
}

/// A kubelet that somebody has stopped is not to be started, and its idleness is no fault of a spec.
pub async fn kubelet_has_run_for(time: Duration) -> bool {
    let is_up = |unit: systemd::Unit| {
        unit.state == systemd::State::Running && unit.started.is_some_and(|at| at + time <= kadm_host::now())
    };
    kadm_host::systemd::unit(systemd::KUBELET).await.is_ok_and(is_up)
}

impl Standby {
    fn new(run: &Run, component: Component, incarnation: String, good: Option<KnownGood>) -> Self {
        Self {
            component,
            incarnation,
            attempt: 0,
            offered: good.map(|good| good.with_live_reloaded(&run.machine.files).unwrap_or(good)),
            is_on_live_files: false,
            started: Instant::now(),
            reminded: Instant::now(),
            probe: None,
            last_ready: None,
            refusing_since: None,
            weighted: None,
        }
    }

    /// The standby that an earlier agent left running.
    pub fn inherited(run: &Run, component: Component) -> Option<Self> {
        let path = component.standby_manifest_path();
        let bytes = run.machine.files.read(&path).ok()??;
        let pod = Pod::parse(component, &path, &bytes).ok();
        let incarnation = pod.as_ref().and_then(|pod| pod.json()["metadata"]["annotations"][INCARNATION].as_str());
        let good = KnownGood::load(&run.machine.files, component).ok().flatten();
        // A manifest that cannot be read has no container, so it is written again.
        let mut standby = Self::new(run, component, incarnation.unwrap_or_default().into(), good.clone());
        // The files may have changed while no agent ran.
        standby.offered = good;
        Some(standby)
    }

    /// Gives none if no spec has proved healthy yet.
    pub async fn start(run: &Run, component: Component, attempt: usize) -> Result<Option<Self>> {
        let all = KnownGood::in_turn(&run.machine.files, component);
        let Some(good) = all.get(attempt % all.len().max(1)) else { return Ok(None) };
        let incarnation = kadm_config::hex(&kadm_host::random::<8>()?);
        let (pod, mut plan) = good.with_copies(&run.machine.files, &folder(component));
        let manifest = handover::standby(pod, (INCARNATION, &incarnation)).to_yaml();
        plan.push(Step::file(component.standby_manifest_path(), manifest, Mode::Private));
        run.apply(plan).await?;
        let is_on_live_files = !KnownGood::all(&run.machine.files, component).contains(good);
        let standby = Self::new(run, component, incarnation, Some(good.clone()));
        Ok(Some(Self { attempt: attempt % all.len(), is_on_live_files, ..standby }))
    }

    pub async fn stop(&self, run: &Run) -> Result<()> {
        run.apply(Step::Absent(self.component.standby_manifest_path().into())).await.map(drop)
    }

    /// Looks after a standby that is to stay.
    pub async fn tend(&mut self, run: &Run, containers: &[Container]) -> Result<()> {
        // It reads these again by itself, and keeps the old ones if it cannot use the new.
        if let Some(live) = self.offered.as_ref().and_then(|offered| offered.with_live_reloaded(&run.machine.files)) {
            run.apply(live.with_copies(&run.machine.files, &folder(self.component)).1).await?;
            (self.offered, self.is_on_live_files) = (Some(live), true);
        }
        match self.container(containers) {
            // A starting kubelet lists its manifests and then watches them. One that is written between the two would
            // wait 20 s for the next listing.
            None if self.reminded.elapsed() >= REMINDER => {
                self.reminded = Instant::now();
                run.machine.files.touch(self.component.standby_manifest_path())?;
            }
            // It asks for no processor time, so that it always fits. It needs its share all the same.
            Some(container) if container.is_running() => {
                let found = || process::in_container(&container.id, self.component.name());
                self.weighted = self.weighted.or_else(found).filter(|id| process::give_pod_weight(*id));
            }
            _ => {}
        }
        Ok(())
    }

    /// This incarnation's newest container. The one before may still be draining, and must not be taken for it.
    pub fn container<'a>(&self, containers: &'a [Container]) -> Option<&'a Container> {
        containers
            .iter()
            .find(|found| found.hosting == Hosting::Standby && found.incarnation.as_ref() == Some(&self.incarnation))
    }

    pub fn is_running(&self, containers: &[Container]) -> bool {
        self.container(containers).is_some_and(Container::is_running)
    }

    /// The attempt that is to take this one's place, if it has failed. A spec is given up only for a fault of its own.
    pub async fn successor(&self, run: &Run, runtime: &Runtime, containers: &[Container]) -> Option<usize> {
        let (same, next, age) = (self.attempt, self.attempt + 1, self.started.elapsed());
        match self.container(containers) {
            _ if self.incarnation.is_empty() => Some(same),
            None => {
                let limit = load::stretched(START_LIMIT);
                (age > limit && kubelet_has_run_for(limit).await).then_some(next)
            }
            Some(container) if container.state == State::Exited => {
                let is_own = |exit: kadm_plan::cri::Exit| {
                    (1..=128).contains(&exit.code) && !cause::is_passing(&cause::telling_lines(&exit.log))
                };
                match runtime.exit(&container.id).await.is_ok_and(is_own) {
                    true => (age > RETRY || next < KnownGood::in_turn(&run.machine.files, self.component).len())
                        .then_some(next),
                    false => (age > load::stretched(RETRY)).then_some(same),
                }
            }
            Some(_) => {
                let is_locked =
                    self.refusing_since.is_some_and(|since| since.elapsed() > load::stretched(REFUSAL_LIMIT));
                (is_locked && self.is_on_live_files).then_some(next)
            }
        }
    }

    pub async fn is_ready(&mut self, run: &Run, containers: &[Container]) -> bool {
        if !self.is_running(containers) {
            (self.probe, self.last_ready, self.refusing_since) = (None, None, None);
            return false;
        }
        if self.last_ready.is_some_and(|at| at.elapsed() < READY_INTERVAL) {
            return true;
        }
        let server = format!("https://127.0.0.1:{}", self.component.standby_port());
        let probe = self.probe.take().or_else(|| Probe::at(&run.machine.files, self.component, &server).ok());
        let Some(probe) = probe else { return false };
        let outcome = probe.thorough().await;
        let is_refusing = outcome.as_ref().is_err_and(|error| matches!(error.code(), Some(401 | 403)));
        self.refusing_since = is_refusing.then(|| self.refusing_since.unwrap_or_else(Instant::now));
        self.last_ready = outcome.ok().map(|()| Instant::now());
        self.probe = self.last_ready.and(Some(probe));
        self.last_ready.is_some()
    }
}
