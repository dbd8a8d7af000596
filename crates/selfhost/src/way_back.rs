//! From workloads to static pods: with the agent's help.

use kadm_cluster::Api;
use kadm_components::{Pod, static_pod};
use kadm_config::{Component, Master, layout};
use kadm_engine::{
    Error, Plan, Progress, Result, Run, Step,
    agent::{self, Server},
    cause::Lookout,
    known_good::KnownGood,
    record::MasterRecord,
};
use kadm_host::{Mode, cri::Origin};

use crate::{pivot::PIVOT_MARK, remember, standbys, standbys::PROOF_PATIENCE, workloads};

/// A static pod, and the plan that writes its manifest.
pub(crate) struct Restoration {
    pub pod: Pod,
    pub plan: Plan,
}

impl Restoration {
    /// Writes the manifest.
    pub async fn carry_out(self, run: &Run) -> Result<bool> {
        let (component, volumes) = (self.pod.component(), self.pod.json()["spec"]["volumes"].to_string());
        if volumes.contains(layout::RECOVERED_DIR) {
            let folder = format!("{}/{component}", layout::RECOVERED_DIR);
            run.warn(format!("files that {component} reads have changed since it was last healthy, so it reads the copies in {folder}"));
        }
        run.apply(self.plan).await
    }

    /// The known-good spec, which has the edits made to the workload. It reads the live files unless they have changed.
    pub fn from_known_good(run: &Run, good: KnownGood) -> Result<Self> {
        let component = good.pod.component();
        let (pod, mut plan) = if KnownGood::capture(&run.files, good.pod.clone())? == good {
            (good.pod, Plan::default())
        } else {
            let folder = format!("{}/{component}", layout::RECOVERED_DIR);
            good.with_copies(&run.files, &folder)
        };
        plan.file(component.manifest_path(), pod.to_yaml(), Mode::Private);
        Ok(Self { pod, plan })
    }

    pub fn from_file(run: &Run, component: Component, path: &str) -> Result<Option<Self>> {
        let Some(pod) = kadm_engine::manifest::at(&run.files, component, path)? else { return Ok(None) };
        let mut plan = Plan::default();
        plan.file(component.manifest_path(), run.files.read_input(path)?, Mode::Private);
        Ok(Some(Self { pod, plan }))
    }

    pub fn from_configuration(run: &Run, master: &Master, component: Component) -> Result<Self> {
        let master = &kadm_engine::etcd_data::with_present_image(&run.files, master);
        let pod = static_pod(master, component, &kadm_engine::keystore::situation(&run.files, master))?;
        let mut plan = Plan::default();
        plan.file(component.manifest_path(), pod.to_yaml(), Mode::Private);
        Ok(Self { pod, plan })
    }

    /// The best that the disk has: the known-good spec, the manifest from before the pivot, or the configuration.
    fn best(run: &Run, master: &Master, component: Component) -> Result<Self> {
        if let Some(good) = KnownGood::all(&run.files, component).into_iter().next() {
            return Self::from_known_good(run, good);
        }
        let parked = Self::from_file(run, component, &component.parked_path()).unwrap_or_default();
        parked.map_or_else(|| Self::from_configuration(run, master, component), Ok)
    }
}

/// Goes back to static pods without losing a request.
pub async fn undo(run: &Run, api: &Api, record: &MasterRecord) -> Result<()> {
    let (run, master) = (&run.replacing(), &record.master);
    if !record.self_hosted && !run.files.exists(PIVOT_MARK) {
        run.note("the control plane is static already");
        return Ok(());
    }
    let proven = run.wait("the running specs to be proven", PROOF_PATIENCE, async || {
        let status = agent::status()
            .await
            .map_err(|error| error.remedy("start it, or run `kadm recover`, which needs no agent"))?;
        let unproven = status.components.iter().find_map(|status| {
            Some((status.component, status.unproven.clone()?)).filter(|_| status.serving == Server::Primary)
        });
        Ok(unproven.map_or(Progress::Done, |(component, why)| Progress::Pending(format!("{component}: {why}"))))
    });
    proven.await?;
    for status in agent::status().await?.components.iter().filter(|status| status.serving == Server::Primary) {
        let Some(good) = KnownGood::load(&run.files, status.component)? else { continue };
        if KnownGood::capture(&run.files, good.pod.clone())? != good {
            return Err(Error::input(format!(
                "a file that {} reads has changed since it was proven",
                status.component
            ))
            .remedy(format!(
                "prove it with `kubectl -n kube-system rollout restart` of {}, then try again",
                status.component.workload_name()
            )));
        }
    }
    let restorations = Component::CONTROL_PLANE.into_iter().map(|component| Restoration::best(run, master, component));
    go_back(run, api, record, restorations.collect::<Result<_>>()?).await
}

/// Puts back exactly the manifests that a failed pivot removed.
pub(crate) async fn roll_back(run: &Run, api: &Api, record: &MasterRecord) -> Result<()> {
    let restorations = Component::CONTROL_PLANE.into_iter().map(|component| {
        Restoration::from_file(run, component, &component.parked_path())?
            .map_or_else(|| Restoration::best(run, &record.master, component), Ok)
    });
    go_back(run, api, record, restorations.collect::<Result<_>>()?).await
}

async fn go_back(run: &Run, api: &Api, record: &MasterRecord, restorations: Vec<Restoration>) -> Result<()> {
    let master = &record.master;
    let pods: Vec<_> = restorations.iter().map(|restoration| restoration.pod.clone()).collect();
    let hold = standbys::take_over(run, master, &pods, "the way back to static pods", true).await?;
    workloads::leave(run, api, &master.node.name).await?;
    standbys::wait_until_gone(run, master, Origin::SelfHosted).await?;
    let mut lookout = Lookout::new(&master.node, kadm_host::now(), Origin::Static, &pods);
    for restoration in restorations {
        restoration.carry_out(run).await?;
    }
    drop(hold);
    standbys::hand_back(run, master, &Component::CONTROL_PLANE, &mut lookout).await?;
    finish(run, record).await
}

pub(crate) async fn finish(run: &Run, record: &MasterRecord) -> Result<()> {
    run.apply(Step::Absent(layout::PARKED_DIR.into())).await?;
    remember(run, record, false).await
}
