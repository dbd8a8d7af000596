//! The one executor: it compares each step with what is there, and applies or shows the difference.

use std::{fmt::Display, path::Path};

use futures::{StreamExt, TryStreamExt, stream};
use kadm_cluster::{Api, Locator, Patch, etcd::Change};
use kadm_config::yaml;
use kadm_host::{
    Mode,
    cri::Runtime,
    kernel, mounts,
    systemd::{self, State, Verb},
};
use serde_json::Value;

use crate::{Action, Error, Event, Kind, Plan, Result, Run, Step};

const SIDE_BY_SIDE: usize = 16;
const TRIES: usize = 10;

impl Run {
    /// Carries out a plan for this machine, and says whether anything changed.
    pub async fn apply(&self, plan: impl Into<Plan>) -> Result<bool> {
        self.apply_to(&Api::absent(), plan).await
    }

    /// Carries out a plan that may hold objects.
    pub async fn apply_to(&self, api: &Api, plan: impl Into<Plan>) -> Result<bool> {
        let together = |a: &Step, b: &Step| {
            matches!(
                (a, b),
                (Step::Object(..), Step::Object(..))
                    | (Step::Image(..), Step::Image(..))
                    | (Step::NoPod { .. }, Step::NoPod { .. })
            )
        };
        let mut changed = false;
        let Plan(steps) = plan.into();
        // A run of keys and certificates counts as one change here. A test without a node stops at each of those files.
        let credentials = |a: &Step, b: &Step| [a, b].iter().all(|step| step.is_credential());
        for stretch in steps.chunk_by(|a, b| together(a, b) || credentials(a, b)) {
            let mut stretch_changed = false;
            for batch in stretch.chunk_by(together) {
                let steps: Vec<_> = batch.iter().map(|step| self.step(api, step)).collect();
                stretch_changed |=
                    stream::iter(steps).buffered(SIDE_BY_SIDE).try_collect::<Vec<_>>().await?.contains(&true);
            }
            if stretch_changed {
                crash_point();
                changed = true;
            }
        }
        Ok(changed)
    }

    /// Plans and applies, and plans again when someone else has changed one of the objects first.
    pub async fn converge(&self, api: &Api, mut plan: impl AsyncFnMut() -> Result<Plan>) -> Result<bool> {
        for _ in 1..TRIES {
            match self.apply_to(api, plan().await?).await {
                Err(error) if error.0.is_conflict => {}
                outcome => return outcome,
            }
        }
        self.apply_to(api, plan().await?).await
    }

    /// Reports a change that `change` makes, or that it would make in a dry run.
    async fn change<E>(
        &self,
        action: Action,
        target: impl Display,
        change: impl Future<Output = std::result::Result<(), E>>,
    ) -> Result<bool>
    where
        Error: From<E>,
    {
        if !self.dry_run {
            change.await?;
        }
        Ok(self.changed(action, target, None))
    }

    fn changed(&self, action: Action, target: impl Display, difference: Option<String>) -> bool {
        self.emit(Event::Changed { action, target: target.to_string(), planned: self.dry_run, difference });
        true
    }

    async fn step(&self, api: &Api, step: &Step) -> Result<bool> {
        let files = &self.files;
        match step {
            Step::File { path, content, mode, secret } => self.file(path, content, *mode, *secret),
            Step::KeyPair(pair) => {
                match self.dry_run {
                    true => Plan::from(step.clone()).pretend(files),
                    false => files.write_together(&step.files())?,
                }
                for (path, ..) in pair {
                    self.changed(Action::Update, files.locate(path).display(), None);
                }
                Ok(true)
            }
            Step::PrivateFolder(path) if files.exists(path) => Ok(false),
            Step::PrivateFolder(path) => {
                if self.dry_run {
                    files.pretend(path, Some(Vec::new()));
                }
                self.change(Action::Create, path, async { files.make_private_folder(path) }).await
            }
            Step::Link { path, target } if files.link_target(path).is_some_and(|old| old == Path::new(target)) => {
                Ok(false)
            }
            Step::Link { path, target } => {
                self.change(Action::Create, path, async { files.link(path, Path::new(target)) }).await
            }
            Step::Appended(_, lines) if lines.is_empty() => Ok(false),
            Step::Appended(path, lines) => self.change(Action::Update, path, async { files.append(path, lines) }).await,
            Step::Owned(it) if files.owner(&it.path).is_none_or(|owner| owner == (it.user, it.group)) => Ok(false),
            Step::Owned(it) => {
                let given = async { files.give(&it.path, it.user, it.group, it.mode) };
                self.change(Action::Update, format!("the owner of {}", it.path), given).await
            }
            Step::Absent(path) => self.remove(path),
            Step::AbsentIfEmpty(path) if files.list(path)?.iter().any(|inner| files.exists(inner)) => Ok(false),
            Step::AbsentIfEmpty(path) => self.remove(path),
            Step::Swapped(first, second) => {
                self.change(Action::Update, second, async { files.swap(first, second) }).await
            }
            Step::Unmounted(path, flags) => {
                self.change(Action::Unmount, path.display(), async { mounts::unmount(path, flags) }).await
            }
            Step::Service(verb, name) => self.service(*verb, name).await,
            Step::UnitsReloaded => self.change(Action::Update, "systemd's units", systemd::reload()).await,
            Step::Sysctl(name, value) if kernel::sysctl(name).as_ref() == Some(value) => Ok(false),
            Step::Sysctl(name, value) => {
                let target = format!("{} to {value}", name.replace('/', "."));
                self.change(Action::Update, target, async { kernel::set_sysctl(name, value) }).await
            }
            Step::Module(module, is_wanted) if module.is_loaded() == *is_wanted => Ok(false),
            Step::Module(module, is_wanted) => {
                let action = if *is_wanted { Action::Enable } else { Action::Disable };
                self.change(action, format!("the module {}", module.name), module.set_loaded(*is_wanted)).await
            }
            Step::NoBridge(name) if !kernel::bridges().iter().any(|found| found == name) => Ok(false),
            Step::NoBridge(name) => {
                self.change(Action::Remove, format!("the bridge {name}"), kadm_host::routing::remove_interface(name))
                    .await
            }
            Step::Imported(socket, archive) => {
                let imported = kadm_host::cri::import(socket, archive);
                self.change(Action::Create, format!("the images in {archive}"), imported).await
            }
            Step::Route(range, gateway) => {
                let action = if gateway.is_some() { Action::Update } else { Action::Remove };
                self.change(action, format!("the route to {range}"), kadm_host::routing::set_route(*range, *gateway))
                    .await
            }
            Step::Rule(rule, is_wanted) if rule.exists().await == *is_wanted => Ok(false),
            Step::Rule(rule, is_wanted) => {
                let action = if *is_wanted { Action::Create } else { Action::Remove };
                self.change(action, format!("the firewall rule {rule}"), rule.set(*is_wanted)).await
            }
            Step::Image(socket, image, login) => {
                let failed = |error| {
                    Error::new(Kind::Preflight, format!("cannot pull {image}"))
                        .details([error])
                        .remedy(crate::cause::PULL_REMEDY)
                };
                self.change(Action::Pull, image, async {
                    Runtime::at(socket).pull(image, login.as_ref()).await.map_err(failed)
                })
                .await
            }
            Step::NoPod { socket, id, name } => {
                self.change(Action::Remove, format!("pod {name}"), async { Runtime::at(socket).remove_pod(id).await })
                    .await
            }
            Step::Object(locator, object) => self.object(api, locator, Patch::Apply, object).await,
            Step::Patched(locator, kind, patch) => self.replacing().object(api, locator, *kind, patch).await,
            Step::Etcd(etcd, change) => {
                let (action, target) = match change {
                    Change::AddLearner(peer) => (Action::Create, format!("etcd learner {peer}")),
                    Change::Promote(member) => (Action::Update, format!("etcd member {} to a voter", member.label())),
                    Change::Remove(member) => (Action::Remove, format!("etcd member {}", member.label())),
                    Change::Lead(member) => (Action::Update, format!("etcd's leader to {}", member.label())),
                    Change::Compact(revision) => (Action::Remove, format!("etcd's history before revision {revision}")),
                    Change::Defragment(member) => (Action::Update, format!("the database file of {}", member.label())),
                    Change::Put(key, _) => (Action::Update, format!("etcd's key {key}")),
                    Change::Fence(_) => (Action::Stop, "an etcd from before the restore".into()),
                    Change::Disarm(id) => (Action::Remove, format!("the space alarm of etcd member {id:x}")),
                };
                self.change(action, target, etcd.change(change)).await
            }
            Step::NoDeadPod(locator) => {
                let path = format!("{}?gracePeriodSeconds=0", locator.path());
                self.change(Action::Remove, locator, async { api.delete(&path).await.map(drop) }).await
            }
            Step::NoObject(locator) => match api.get::<Value>(&locator.path()).await? {
                Some(live) if live["metadata"]["deletionTimestamp"].is_null() => {
                    self.change(Action::Remove, locator, async { api.delete(&locator.path()).await.map(drop) }).await
                }
                _ => Ok(false),
            },
        }
    }

    fn file(&self, path: &str, content: &[u8], mode: Mode, secret: bool) -> Result<bool> {
        let old = self.files.read(path)?;
        if old.as_deref().is_some_and(|old| old == content || self.keep_existing) {
            return Ok(false);
        }
        let mut shown = None;
        if self.dry_run {
            self.files.pretend(path, Some(content.into()));
            let texts = (str::from_utf8(old.as_deref().unwrap_or_default()), str::from_utf8(content));
            if let (false, (Ok(old), Ok(new))) = (secret, texts) {
                shown = Some(difference(old, new));
            }
        } else {
            self.files.write(path, content, mode)?;
        }
        Ok(self.changed(
            if old.is_some() { Action::Update } else { Action::Create },
            self.files.locate(path).display(),
            shown,
        ))
    }

    fn remove(&self, path: &Path) -> Result<bool> {
        if !self.files.exists(path) {
            return Ok(false);
        }
        if self.dry_run {
            self.files.pretend(path, None);
        } else {
            for mount in self.files.remove(path)? {
                self.warn(format!("{} is a mount point, so it and what is in it were left alone", mount.display()));
            }
        }
        Ok(self.changed(Action::Remove, self.files.locate(path).display(), None))
    }

    async fn service(&self, verb: Verb, name: &str) -> Result<bool> {
        let unit = systemd::unit(name).await?;
        let (action, needed) = match verb {
            Verb::Restart => (Action::Restart, true),
            Verb::Stop => (Action::Stop, matches!(unit.state, State::Running | State::Failed)),
            Verb::Enable => (Action::Enable, !unit.enabled),
            Verb::Disable => (Action::Disable, unit.enabled),
        };
        Ok(needed && self.change(action, name, systemd::change(verb, name, &unit)).await?)
    }

    async fn object(&self, api: &Api, locator: &Locator, kind: Patch, body: &Value) -> Result<bool> {
        let old: Option<Value> = api.get(&locator.path()).await?;
        if old.is_some() && self.keep_existing {
            return Ok(false);
        }
        let new = match (self.dry_run, &old) {
            (false, _) => api.patch(&locator.path(), kind, body).await?,
            (true, Some(_)) => api.patch(&format!("{}?dryRun=All", locator.path()), kind, body).await?,
            (true, None) => body.clone(),
        };
        let (before, after) = (old.as_ref().map(substance).unwrap_or_default(), substance(&new));
        if before == after {
            return Ok(false);
        }
        let shown = (self.dry_run && new["kind"] != "Secret").then(|| difference(&before, &after));
        let created = old.is_none() && matches!(kind, Patch::Apply);
        Ok(self.changed(if created { Action::Create } else { Action::Update }, locator, shown))
    }
}

/// An object without what the server keeps about it.
fn substance(object: &Value) -> String {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| !matches!(key.as_str(), "managedFields" | "resourceVersion" | "generation"));
    }
    yaml::write(&object)
}

/// A unified diff, with anything that looks secret hidden.
pub fn difference(old: &str, new: &str) -> String {
    difference_with(2, old, new)
}

pub fn difference_with(context_lines: usize, old: &str, new: &str) -> String {
    kadm_config::redact_difference(
        &similar::TextDiff::from_lines(old, new).unified_diff().context_radius(context_lines).to_string(),
    )
}

/// Lets the lab's sweep stop a debug build after its n-th change, to kill it or cut the power exactly there.
fn crash_point() {
    static CHANGES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    if cfg!(debug_assertions) {
        let count = CHANGES.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
        if std::env::var("KADM_FREEZE_AFTER").is_ok_and(|limit| limit == count.to_string()) {
            kadm_host::process::freeze();
        }
    }
}
