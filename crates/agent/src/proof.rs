//! How a running spec becomes the known-good one.

use std::time::{Duration, Instant};

use kadm_cluster::{Api, Locator, pods};
use kadm_components::{Pod, handover};
use kadm_config::{Component, Master};
use kadm_engine::{Run, known_good::KnownGood, usable};
use kadm_host::cri::{Container, Origin};
use serde_json::Value;

use crate::{lease, policy::Primary, primary::Watcher, reloads, shared::Shared};

/// How long a primary must be healthy, and an elected one's spec must lead.
const TRIAL: Duration = Duration::from_secs(10);

/// Longer than a lease that nobody released takes to run out.
const LEADERLESS_PATIENCE: Duration = Duration::from_secs(20);

enum Stage {
    /// The spec has not been read from the API yet.
    Unread,
    OnTrial(KnownGood),
    Proven,
    /// It can never be a standby, or not until it restarts.
    Barred,
}

pub struct Proof {
    component: Component,
    container: String,
    stage: Stage,
    /// What the proof is waiting for.
    obstacle: String,
    latest: Option<Pod>,
    next_try: Instant,
    next_reload: Instant,
    tries: u32,
    leaderless_since: Option<Instant>,
    /// Whether the container passes its checks while nobody leads, as one that cannot reach the API does.
    idle: bool,
    /// Why the container would roll no workload.
    stalls: Option<String>,
}

impl Proof {
    pub fn new(run: &Run, component: Component) -> Self {
        let on_disk = kadm_engine::manifest::of(&run.files, component).ok().flatten();
        let latest = on_disk.or_else(|| Some(KnownGood::load(&run.files, component).ok()??.pod));
        Self {
            component,
            container: String::new(),
            stage: Stage::Unread,
            obstacle: String::new(),
            latest,
            next_try: Instant::now(),
            next_reload: Instant::now(),
            tries: 0,
            leaderless_since: None,
            idle: false,
            stalls: None,
        }
    }

    /// The newest spec that is known, proven or not.
    pub fn latest_spec(&self) -> Option<&Pod> {
        self.latest.as_ref()
    }

    /// Why a primary that passes its checks is of no use, if that is so.
    pub fn uselessness(&self, container: &Container) -> Option<String> {
        let idle = self.idle.then(|| "it runs, but never takes the lead".into());
        self.stalls.clone().or(idle).filter(|_| container.id == self.container)
    }

    /// Whether a primary would hold the lease, and keep the rollout that undoes it from ending.
    pub fn stalls_rollouts(&self, container: &Container) -> bool {
        self.stalls.is_some() && container.id == self.container
    }

    pub fn has_known_good(&self, shared: &Shared) -> bool {
        KnownGood::exists(&shared.run.files, self.component)
    }

    pub fn is_barred(&self, primary: &Watcher) -> bool {
        matches!(self.stage, Stage::Barred)
            && primary.container.as_ref().is_some_and(|container| container.id == self.container)
    }

    pub fn unproven(&self, primary: &Watcher) -> Option<String> {
        match (&primary.container, &self.stage) {
            (None, _) => None,
            (Some(container), _) if container.id != self.container => Some("it has just started".into()),
            (_, Stage::Proven) => None,
            _ => Some(self.obstacle.clone()),
        }
    }

    pub async fn advance(&mut self, shared: &Shared, master: &Master, primary: &Watcher) {
        let Some(container) = &primary.container else { return };
        if container.id != self.container {
            (self.container, self.stage, self.tries, self.next_try) =
                (container.id.clone(), Stage::Unread, 0, Instant::now());
            (self.obstacle, self.leaderless_since, self.idle) = ("it has just started".into(), None, false);
            self.stalls = None;
        }
        let reloading = self
            .latest
            .as_ref()
            .filter(|pod| pod.flags().iter().any(|flag| flag.0.starts_with("auth") && flag.0.ends_with("-config")));
        if let Some(port) =
            reloading.map(Pod::port).filter(|_| primary.state == Primary::Healthy && self.next_reload <= Instant::now())
        {
            let start = Instant::now();
            reloads::follow(shared, port).await.unwrap_or_else(|error| tracing::debug!("{error}"));
            // A file that the server has refused would have its metrics read without end.
            self.next_reload = Instant::now() + Duration::from_secs(1).max(start.elapsed() * 20);
        }
        if Instant::now() < self.next_try || primary.state == Primary::Leaving || matches!(self.stage, Stage::Proven) {
            return;
        }
        let healthy = primary.state == Primary::Healthy;
        self.tries += u32::from(healthy);
        self.next_try = Instant::now() + Duration::from_secs(if self.tries < 60 { 1 } else { 30 });
        // Flags can move the lease or slow it down, and then its silence means nothing.
        let usual_lease = self.latest.as_ref().is_some_and(|pod| {
            pod.flags().iter().all(|flag| !flag.0.starts_with("leader-elect") || *flag == ("leader-elect", "true"))
        });
        if healthy && usual_lease && self.component != Component::ApiServer {
            self.check_leadership(shared, master).await;
        }
        let due = match self.stage {
            Stage::Unread => true,
            Stage::OnTrial(_) => healthy && primary.lasted() >= TRIAL,
            Stage::Proven | Stage::Barred => false,
        };
        if due && let Err(obstacle) = self.try_next_stage(shared, master, container).await {
            self.obstacle = obstacle;
        }
    }

    async fn check_leadership(&mut self, shared: &Shared, master: &Master) {
        let Ok(api) = shared.api(master) else { return };
        let leaderless =
            lease::read(&api, self.component).await.is_ok_and(|lease| !lease.is_some_and(|lease| lease.is_fresh()));
        self.leaderless_since = leaderless.then(|| self.leaderless_since.unwrap_or_else(Instant::now));
        self.idle = self.leaderless_since.is_some_and(|since| since.elapsed() >= LEADERLESS_PATIENCE);
    }

    async fn try_next_stage(&mut self, shared: &Shared, master: &Master, container: &Container) -> Result<(), String> {
        let (files, api) = (&shared.run.files, shared.api(master).map_err(|error| error.0.message)?);
        if let Stage::OnTrial(candidate) = &self.stage {
            match self.component {
                Component::ApiServer => {
                    usable::api_server(files, &shared.node, candidate.pod.port(), shared.is_self_hosted(self.component))
                        .await?
                }
                _ => has_led(&api, &candidate.pod, container).await?,
            }
            if shared.run.apply(candidate.plan(files)).await.map_err(|error| error.0.message)? {
                tracing::info!("{}: the spec of {} is now the known-good one", self.component, container.pod_name);
            }
            self.stage = Stage::Proven;
            return Ok(());
        }
        let pod = handover::as_static(&running_spec(&api, master, container).await?, master.api);
        self.latest = Some(pod.clone());
        let candidate = KnownGood::capture(files, pod).map_err(|error| error.0.message)?;
        let known = KnownGood::load(files, self.component).ok().flatten();
        self.stalls = usable::obstacle_to_rollouts(&candidate).filter(|_| container.origin == Origin::SelfHosted);
        let (stage, outcome) = match self.stalls.clone().or_else(|| bar(&candidate, master)) {
            _ if known.as_ref() == Some(&candidate) && self.stalls.is_none() => (Stage::Proven, Ok(())),
            Some(reason) => (Stage::Barred, Err(reason)),
            None => match candidate.changed_since(files, container.created).filter(|_| known.is_some()) {
                Some(file) => (
                    Stage::Barred,
                    Err(format!("{file} has changed since it started; restart it to prove the new file")),
                ),
                None => (Stage::OnTrial(candidate), Err(format!("it has not yet been healthy for {TRIAL:?}"))),
            },
        };
        self.stage = stage;
        outcome
    }
}

fn bar(candidate: &KnownGood, master: &Master) -> Option<String> {
    let pod = &candidate.pod;
    let is_api_server = pod.component() == Component::ApiServer;
    handover::obstacle(pod)
        .or_else(|| (is_api_server && !handover::shares_port(pod)).then(|| "it does not share its port".into()))
        .or_else(|| {
            (is_api_server && pod.port() != master.api.port())
                .then(|| format!("it does not listen on port {}", master.api.port()))
        })
}

/// The spec that a container was started from. The manifest or the template may have changed since.
async fn running_spec(api: &Api, master: &Master, container: &Container) -> Result<Pod, String> {
    let pod = api
        .get::<Value>(&Locator::system("Pod", &container.pod_name).path())
        .await
        .map_err(|error| error.to_string())?;
    let pod = pod.unwrap_or_default();
    let metadata = &pod["metadata"];
    // Another node's kubelet could make a mirror pod of this name, but not one that is bound here.
    let same_pod = pod["spec"]["nodeName"] == master.node.name.as_str()
        && [&metadata["uid"], &metadata["annotations"]["kubernetes.io/config.mirror"]]
            .contains(&&container.pod_uid.as_str().into());
    let mut statuses = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    if !same_pod || !statuses.any(|status| status["containerID"].as_str().is_some_and(|id| id.ends_with(&container.id)))
    {
        return Err("the API does not show its pod yet".into());
    }
    Pod::new(container.component, pod)
}

/// Some faults show only when the controllers start, so an elected component's spec has to have led. The lease does not
/// say which pod holds it, but when every pod has the same command and image and no standby runs, it is one of them.
async fn has_led(api: &Api, candidate: &Pod, container: &Container) -> Result<(), String> {
    let component = candidate.component();
    let list = async |label: String| pods::of_control_plane(api, &label).await.map_err(|error| error.to_string());
    let differs = |pod: &Value| {
        Pod::new(component, pod.clone())
            .is_ok_and(|pod| pod.image() != candidate.image() || pod.flags() != candidate.flags())
    };
    if list(format!("component={component}")).await?.iter().any(differs) {
        return Err("another master runs another spec, which may be the one that leads".into());
    }
    if !list(format!("{}={component}", handover::STANDBY_LABEL)).await?.is_empty() {
        return Err("a standby runs, which may be the one that leads".into());
    }
    let led = lease::read(api, component)
        .await?
        .is_some_and(|lease| lease.renewed >= lease.acquired.max(container.created) + TRIAL && lease.is_fresh());
    if led { Ok(()) } else { Err(format!("it has not yet led for {TRIAL:?}")) }
}
