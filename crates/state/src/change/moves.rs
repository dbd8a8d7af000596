//! What is to become of each component: its static pod, or its workload's template.

use kadm_components::{
    Pod, Situation, handover,
    merge::{Edit, RESTARTED, merge},
    static_pod, workload,
};
use kadm_config::{Component, ControlPlane};
use kadm_plan::{Disk, Error, Locator, Observed, Plan, Result, Selection, difference_with, section};
use serde_json::Value;

use super::{etcd_version, journal::Journal, removed};
use crate::{
    Existing, NodeSpec,
    known_good::{self, KnownGood},
    manifest,
    started::Process,
    static_pods,
};

#[derive(Clone)]
pub struct Move {
    pub live: Pod,
    pub wanted: Pod,
    /// What it was before the change. That is not `live` when an earlier run has written to it.
    pub before: Pod,
    /// What the settings gave before the change.
    pub configured: Value,
    pub is_hosted: bool,
    pub edits: Vec<Edit>,
    /// The files that this node's process has not read as they are now.
    pub changed_files: Vec<String>,
    /// Whether an earlier run has begun it, and its process is not running.
    pub is_down: bool,
    pub remarks: Plan,
}

pub fn workload_locator(component: Component) -> Locator {
    let all =
        Selection { api_version: "apps/v1".into(), kind: workload::kind(component).into(), ..Selection::default() };
    all.within("kube-system").named(component.workload_name())
}

impl Move {
    /// A restart, with the spec as it is.
    pub fn restart(live: Pod, is_hosted: bool, changed_files: Vec<String>) -> Self {
        let (wanted, before, configured) = (live.clone(), live.clone(), Value::Null);
        Self {
            live,
            wanted,
            before,
            configured,
            is_hosted,
            edits: Vec::new(),
            changed_files,
            is_down: false,
            remarks: Plan::default(),
        }
    }

    pub fn component(&self) -> Component {
        self.live.component()
    }

    /// Whether an earlier run has written to it. What runs may then be broken.
    pub fn is_written(&self) -> bool {
        self.live != self.before
    }

    pub fn restarts(&self) -> bool {
        !self.changed_files.is_empty()
    }

    pub fn is_needed(&self) -> bool {
        self.live != self.wanted || self.restarts() || self.is_written() || self.is_down
    }

    /// Whether the program itself would run as it did, though its pod may be written another way.
    fn is_cosmetic(&self) -> bool {
        let process = |pod: &Pod| {
            let own = ["image", "command", "args", "env", "resources", "volumeMounts"]
                .map(|key| pod.container()[key].clone());
            (own, pod.json()["spec"]["volumes"].clone())
        };

        process(&self.before) == process(&self.wanted) && !self.restarts() && !self.is_written()
    }

    pub fn describe(&self, context_lines: usize) -> String {
        let title = if self.is_hosted { self.component().workload_name() } else { self.component().manifest_path() };
        let files = self
            .changed_files
            .iter()
            .map(|path| format!("{path} has changed, so it restarts on this control-plane node"));
        let difference = difference_with(context_lines, &self.live.to_yaml(), &self.wanted.to_yaml());
        section(title, &difference, files.chain(self.edits.iter().map(|edit| format!("edit: {edit}"))))
    }

    /// The pod to write. A static one that only has to restart gets an annotation for that.
    pub fn marked(&self, seen: &Observed) -> Pod {
        let mut pod = self.wanted.clone();
        if self.restarts() && !self.is_hosted && pod == self.live {
            pod.mark_restarted(seen.now);
        }
        pod
    }

    pub fn note_in(&self, journal: &mut Journal, seen: &Observed) {
        journal.rewrite(self.component().name(), &self.configured, self.before.json(), self.marked(seen).json());
        let Ok(Some(good)) = KnownGood::load(seen, self.component()) else { return };
        for (path, text) in &good.files {
            good.pod
                .host_path(path)
                .filter(|host| self.changed_files.contains(host))
                .inspect(|host| journal.remember_proven(host, text));
        }
    }
}

/// The moves of those of this node's components that are `chosen`. An upgrade may leave etcd out.
pub fn moves(spec: &NodeSpec, seen: &Observed, chosen: &[Component]) -> Result<Vec<Move>> {
    let (Some(existing), Some(new)) = (spec.existing(), spec.member()) else { return Ok(Vec::new()) };
    let components = new.components().into_iter().filter(|it| chosen.contains(it));
    let (journal, situation) = (Journal::load(seen)?, static_pods::situation(seen, &new)?);
    // Every component is looked at even after an error, so that all that they lack is observed at once.
    let found: Vec<_> = components.map(|it| survey(existing, &new, (&journal, &situation), seen, it)).collect();
    let mut moves = found.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    if let Some(upgrade) = spec.upgrade().filter(|_| !existing.is_rollback) {
        moves.iter_mut().for_each(|it| {
            it.remarks.0.extend(removed::from_pod(&mut it.wanted, &mut it.edits, &new.cluster.version).0)
        });
        // An upgrade does not restart etcd only to write its pod another way.
        moves.retain(|it| it.component() != Component::Etcd || upgrade.moves_etcd);
        for it in
            moves.iter_mut().filter(|it| it.component() == Component::Etcd && !upgrade.has_patches && it.is_cosmetic())
        {
            (it.wanted, it.edits) = (it.live.clone(), Vec::new());
        }
    }
    Ok(moves)
}

fn live(seen: &Observed, component: Component, is_hosted: bool) -> Result<Value> {
    let missing = |name: String, remedy| Error::input(format!("{name} does not exist")).remedy(remedy);
    match is_hosted {
        true => seen
            .get::<Value>(&workload_locator(component))?
            .map(|mut it| it["spec"]["template"].take())
            .ok_or_else(|| missing(component.workload_name(), "run `kadm phase selfhost` to put it back")),
        false => manifest::of(seen, component)?
            .map(|pod| pod.json().clone())
            .ok_or_else(|| missing(component.manifest_path(), "run `kadm recover`")),
    }
}

fn survey(
    existing: &Existing,
    new: &ControlPlane,
    (journal, situation): (&Journal, &Situation),
    seen: &Observed,
    component: Component,
) -> Result<Option<Move>> {
    let Some(record) = existing.record.member() else { return Ok(None) };
    let (is_hosted, is_begun) =
        (record.self_hosted && component != Component::Etcd, journal.has_rewritten(component.name()));
    if existing.is_rollback && !is_begun {
        return Ok(None);
    }
    let pod =
        |json| Pod::new(component, json).map_err(|cause| Error::input(format!("{component}, with its edits: {cause}")));
    let (live, primary) = (live(seen, component, is_hosted), seen.primary(component));
    let proven = KnownGood::load(seen, component).unwrap_or_default().filter(|_| !is_begun);
    let (live, primary) = seen.check_is_whole().and_then(|()| Ok((live?, primary?)))?;
    let (mut old, mut new, mut remarks) = (record.control_plane, new.clone(), Plan::default());
    if is_hosted {
        // A workload is the cluster's, so it starts from the stored configuration.
        old.cluster = existing.stored.clone();
    } else if component == Component::Etcd && !existing.is_rollback {
        let before = pod(journal.before(component.name(), &Value::Null, &live).1)?;
        remarks = etcd_version::choose(
            seen,
            &before,
            &mut old,
            &mut new,
            existing.upgrade.as_ref().is_some_and(|it| it.moves_etcd),
        )?;
    }
    let render = |control_plane: &ControlPlane| {
        let pod = static_pod(control_plane, component, situation)?;
        Result::Ok(if is_hosted { workload::workload(&pod, 1)["spec"]["template"].take() } else { pod.json().clone() })
    };
    let ((configured, unchanged), rendered) = (journal.before(component.name(), &render(&old)?, &live), render(&new)?);
    let mut merged = merge(&configured, &unchanged, &rendered);
    // A control-plane node gets its agent before its manifests get the handover, and a run may have ended between the
    // two.
    let has_hook = |pod: &Value| !pod["spec"]["containers"][0]["lifecycle"]["preStop"].is_null();
    if let Ok(bare) = pod(unchanged.clone())
        && !is_hosted
        && has_hook(&configured)
        && has_hook(&rendered)
        && !has_hook(&unchanged)
        && handover::obstacle(&bare).is_none()
    {
        let prepared = merge(&configured, handover::prepare(bare).json(), &rendered);
        (merged.wanted, merged.edits) = (prepared.wanted, prepared.edits);
    }
    // An upgrade does not restart etcd just to give its probes' port a name.
    merged.edits.retain(|edit| {
        component != Component::Etcd || !(edit.path.ends_with("Get.port") || edit.path.ends_with(".ports"))
    });
    let (before, live) = (pod(merged.live)?, pod(merge(&configured, &live, &rendered).live)?);
    let mut wanted = if existing.is_rollback { before.clone() } else { pod(merged.wanted)? };
    if let Some(mark) = live.json()["metadata"]["annotations"][RESTARTED].as_str().filter(|_| !existing.is_rollback) {
        wanted.mark_restarted(mark);
    }
    if component == Component::Etcd && wanted.image() != before.image() {
        kadm_components::etcd::flags::respell(&mut wanted);
    } else if component == Component::Etcd
        && live.image() != before.image()
        && (journal.has_proven(live.image()) || etcd_version::serves_as_other(seen, &old, &before))
    {
        // An etcd that has served has taken writes, and may have raised its data's version.
        remarks.push(kadm_plan::Step::Warning("etcd serves on its new version, and stays on it".into()));
        wanted = live.clone();
    }

    let differs_from_proven = |host: &String| {
        let good = proven.as_ref()?;
        let (_, text) = good.files.iter().find(|it| good.pod.host_path(it.0).as_ref() == Some(host))?;
        Some(seen.text_or_empty(host) != *text)
    };
    let inputs = known_good::inputs(seen, &old, &live)?.into_iter();
    let changed_files = match &primary {
        // The known-good spec follows the files that a server reloads by itself.
        Some(container) => {
            Process::from(container).outdated(seen, inputs.filter(|it| differs_from_proven(it) != Some(false)))
        }
        None => inputs.filter(|it| differs_from_proven(it) == Some(true)).collect(),
    };
    let is_down = is_begun && primary.is_none();
    Ok(Some(Move { live, wanted, before, configured, is_hosted, edits: merged.edits, changed_files, is_down, remarks }))
}
