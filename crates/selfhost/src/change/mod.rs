//! Moves a running control plane to other specs, through the handover, and back again if they do not work.

mod data;
mod hosted;
mod local;
mod member;

use std::time::Duration;

use kadm_cluster::Api;
use kadm_components::{
    Pod,
    merge::{Edit, merge},
    workload::workload,
};
use kadm_config::{Component, Master};
use kadm_engine::{
    Error, Plan, Result, Run,
    known_good::{self, KnownGood},
    manifest,
    record::MasterRecord,
};
use kadm_host::cri::{Container, Origin, Runtime};
use serde_json::Value;

use crate::workloads;

/// What is to become of one component: its static pod, or its workload's template.
#[derive(Clone)]
pub struct Move {
    pub live: Pod,
    pub wanted: Pod,
    /// What it was before the change. That is not `live` when a run that was killed has written `wanted`.
    before: Pod,
    pub is_hosted: bool,
    pub edits: Vec<Edit>,
    /// The files that it reads, and that have changed since it started.
    pub changed_files: Vec<String>,
    /// Whether this master's process must be replaced even if the spec stays.
    restart: bool,
    /// False on the way back, when what runs may be broken.
    is_forward: bool,
    /// What those files held when it was last healthy.
    proven: Option<KnownGood>,
    /// The files that the same command changes, with what they hold before it does.
    earlier: Vec<(String, Vec<u8>)>,
}

impl Move {
    pub fn component(&self) -> Component {
        self.live.component()
    }

    fn is_new_image(&self) -> bool {
        self.before.image() != self.wanted.image()
    }

    /// etcd's data, if this gives etcd another image.
    fn etcd_data(&self) -> Option<data::Data> {
        data::Data::of(&self.before).filter(|_| self.component() == Component::Etcd && self.is_new_image())
    }

    /// Whether the program itself would run as it does now, though its pod may be written another way.
    pub fn is_cosmetic(&self) -> bool {
        let process = |pod: &Pod| {
            let own = ["image", "command", "args", "env", "resources", "volumeMounts"]
                .map(|key| pod.container()[key].clone());
            (own, pod.json()["spec"]["volumes"].clone())
        };
        process(&self.before) == process(&self.wanted) && !self.restart
    }

    /// Has the component restart if it reads one of these files, which are about to change.
    pub fn expect_changed(&mut self, run: &Run, master: &Master, paths: &[&str]) -> Result<()> {
        let inputs = known_good::inputs(&run.files, master, &self.live)?.into_iter();
        let coming: Vec<_> =
            inputs.filter(|it| paths.contains(&it.as_str()) && !self.changed_files.contains(it)).collect();
        self.restart |= !coming.is_empty();
        self.earlier =
            coming.iter().map(|path| Ok((path.clone(), run.files.read_input(path)?))).collect::<Result<_>>()?;
        self.changed_files.extend(coming);
        Ok(())
    }

    /// Whether a run that was killed has written the new spec.
    pub fn is_written(&self) -> bool {
        self.live != self.before
    }

    pub fn is_needed(&self) -> bool {
        self.before != self.wanted || self.restart
    }

    /// The way back. A file that it was restarted for gets its proven content again, and the new one is kept beside it.
    fn reversed(&self, run: &Run) -> Result<(Self, Plan)> {
        let mut plan = Plan::default();
        for (good, (path, text)) in self.proven.iter().flat_map(|good| good.files.iter().map(move |file| (good, file)))
        {
            if let Some(host) = good.pod.host_path(path).filter(|host| self.changed_files.contains(host)) {
                run.warn(format!("{host} gets its earlier content back; yours is in {host}.rejected"));
                plan.secret(format!("{host}.rejected"), run.files.read_input(&host)?).secret(host, text.as_str());
            }
        }
        for (path, content) in &self.earlier {
            plan.secret(path, content.clone());
        }
        let (wanted, before) = (self.before.clone(), self.wanted.clone());
        Ok((Self { live: before.clone(), wanted, before, is_forward: false, ..self.clone() }, plan))
    }
}

/// The running container of a component's primary on this master.
async fn primary(master: &Master, component: Component) -> Result<Option<Container>> {
    let containers = Runtime::at(&master.node.cri_socket).control_plane().await?;
    Ok(containers.into_iter().find(|it| it.component == component && it.origin != Origin::Standby && it.is_running()))
}

/// Works out the move from the static pod `old` to `new`, for a component that may have been edited.
pub async fn survey(run: &Run, api: &Api, record: &MasterRecord, old: &Pod, new: &Pod) -> Result<Move> {
    let (component, files) = (old.component(), &run.files);
    let is_hosted = record.self_hosted && component != Component::Etcd;
    let (sides, live) = if is_hosted {
        let found = api.get::<Value>(&workloads::locator(component).path()).await?;
        let missing = || Error::input(format!("{} does not exist", component.workload_name()));
        let mut found = found.ok_or_else(|| missing().remedy("run `kadm phase selfhost` to put it back"))?;
        ([old, new].map(|pod| workload(pod, 1)["spec"]["template"].take()), found["spec"]["template"].take())
    } else {
        let missing =
            || Error::input(format!("{} does not exist", component.manifest_path())).remedy("run `kadm recover`");
        ([old, new].map(|pod| pod.json().clone()), manifest::of(files, component)?.ok_or_else(missing)?.json().clone())
    };
    let mut merged = merge(&sides[0], &live, &sides[1]);
    // A master gets its agent before its manifests get the handover, and a run may have ended between the two.
    let has_hook = |pod: &Pod| !pod.container()["lifecycle"]["preStop"].is_null();
    if let Ok(bare) = Pod::new(component, live.clone())
        && !is_hosted
        && has_hook(old)
        && has_hook(new)
        && !has_hook(&bare)
        && kadm_components::handover::obstacle(&bare).is_none()
    {
        let prepared = merge(&sides[0], kadm_components::handover::prepare(bare).json(), &sides[1]);
        (merged.wanted, merged.edits) = (prepared.wanted, prepared.edits);
    }
    // An upgrade does not restart etcd just to give its probes' port a name.
    merged.edits.retain(|edit| {
        component != Component::Etcd || !(edit.path.ends_with("Get.port") || edit.path.ends_with(".ports"))
    });
    let before =
        if merged.wanted == merged.live { merge(&sides[1], &live, &sides[0]).wanted } else { merged.live.clone() };
    let pod =
        |json| Pod::new(component, json).map_err(|cause| Error::input(format!("{component}, with its edits: {cause}")));
    let (live, proven) = (pod(merged.live)?, KnownGood::load(files, component).unwrap_or_default());

    let started = primary(&record.master, component).await?.map(|container| container.created);
    let mut changed_files = Vec::new();
    for host in known_good::inputs(files, &record.master, &live)? {
        let copy = proven
            .as_ref()
            .and_then(|good| good.files.iter().find(|it| good.pod.host_path(it.0).as_ref() == Some(&host)));
        let has_changed = match (copy, started) {
            (Some((_, text)), _) if files.read_text(&host)?.as_ref() == Some(text) => false,
            (_, Some(started)) => files.changed(&host) > Some(started),
            (copy, None) => copy.is_some(),
        };
        changed_files.extend(has_changed.then_some(host));
    }
    let (mut wanted, before, restart) = (pod(merged.wanted)?, pod(before)?, !changed_files.is_empty());
    if component == Component::Etcd && wanted.image() != live.image() {
        kadm_components::etcd::flags::respell(&mut wanted);
    }
    Ok(Move {
        live,
        wanted,
        before,
        is_hosted,
        edits: merged.edits,
        changed_files,
        restart,
        is_forward: true,
        proven,
        earlier: Vec::new(),
    })
}

/// How moves are carried out on one master.
pub struct Mover<'a> {
    pub run: &'a Run,
    pub api: &'a Api,
    pub master: &'a Master,
    /// How long one component may take on one master.
    pub limit: Duration,
}

impl Mover<'_> {
    /// Moves etcd, then the API server, then the other two together. After a failure all are as they were.
    pub async fn carry_out(&self, moves: &[Move]) -> Result<()> {
        let mut needed: Vec<_> = moves.iter().filter(|it| it.is_needed()).cloned().collect();
        if needed.iter().any(|it| it.component() == Component::Etcd) {
            member::check_can_pause(self).await?;
        }
        local::prepare(self, &needed).await?;
        // The last change may have been proven only now.
        for it in needed.iter_mut().filter(|it| it.live == it.before) {
            it.proven = KnownGood::load(&self.run.files, it.component()).unwrap_or_default();
        }
        let mut done = 0;
        for stage in stages(&needed) {
            done += stage.len();
            if let Err(error) = self.stage(stage).await {
                self.run.warn(format!("{}; going back", error.0.message));
                // An etcd that has served has taken writes, and may have raised its data's version.
                let start =
                    usize::from(done > 1 && needed[0].component() == Component::Etcd && needed[0].is_new_image());
                return Err(self.go_back(&needed[start..done], error).await);
            }
        }
        local::wait_for_hand_back(self, &needed).await
    }

    /// Undoes `moves` because of `error`, and adds the outcome to it.
    pub async fn go_back(&self, moves: &[Move], error: Error) -> Error {
        let mut needed: Vec<_> = moves.iter().filter(|it| it.is_needed()).cloned().collect();
        if let Some(etcd) = needed.first().filter(|it| it.component() == Component::Etcd && it.is_new_image())
            && member::serves_as_other(self, etcd.before.image()).await
        {
            self.run.warn("etcd serves on its new version, and stays on it");
            needed.remove(0);
        }
        let undone = async {
            for stage in stages(&needed).rev() {
                let (back, files): (Vec<_>, Vec<_>) =
                    stage.iter().map(|it| it.reversed(self.run)).collect::<Result<_>>()?;
                if let Some(data) = stage[0].etcd_data() {
                    data.put_back(self).await?;
                }
                self.run.apply(files.into_iter().flat_map(|plan: Plan| plan.0).collect::<Plan>()).await?;
                self.stage(&back).await?;
            }
            local::wait_for_hand_back(self, &needed).await
        };
        match undone.await {
            Ok(()) => error.details(["the change was rolled back"]),
            Err(second) => error.details([format!("going back failed too: {second}")]).remedy("see `kadm status`"),
        }
    }

    /// Replaces this master's processes of these components, with their specs as they are.
    pub async fn restart(&self, is_hosted: bool, components: &[Component]) -> Result<()> {
        let mut moves = Vec::new();
        for component in components {
            if let Some(live) = manifest::or_known_good(&self.run.files, *component)? {
                let (wanted, before, edits, changed_files) = (live.clone(), live.clone(), Vec::new(), Vec::new());
                moves.push(Move {
                    live,
                    wanted,
                    before,
                    is_hosted,
                    edits,
                    changed_files,
                    restart: true,
                    is_forward: true,
                    proven: None,
                    earlier: Vec::new(),
                });
            }
        }
        local::prepare(self, &moves).await?;
        for stage in stages(&moves) {
            self.stage(stage).await?;
        }
        local::wait_for_hand_back(self, &moves).await
    }

    async fn stage(&self, moves: &[Move]) -> Result<()> {
        if moves.iter().all(|it| it.is_hosted) {
            hosted::carry_out(self, moves).await
        } else {
            local::carry_out(self, moves).await?;
            match moves[0].etcd_data() {
                Some(data) => data.discard(self).await,
                None => Ok(()),
            }
        }
    }
}

fn stages(moves: &[Move]) -> impl DoubleEndedIterator<Item = &[Move]> {
    moves.chunk_by(|first, _| first.component() == Component::ControllerManager)
}
