//! From what a phase wants to what is left to do.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{
    Client, Disk, Observed, Plan, Progress, Result, Step, kernel,
    systemd::{State, Verb},
};

/// What the steps that are kept so far will have changed.
#[derive(Default)]
struct Ahead {
    is_any: bool,
    /// Whether one of them is planned only later, and may change anything.
    is_open: bool,
    paths: Vec<PathBuf>,
    units: Vec<&'static str>,
}

impl Plan {
    /// The plan without the steps that are so already.
    pub fn lacking(self, seen: &Observed) -> Result<Self> {
        self.lacking_for(seen, Client::Node)
    }

    pub fn lacking_for(self, seen: &Observed, client: Client) -> Result<Self> {
        Ahead::default().filter(self, seen, client)
    }

    /// The plan without the files and objects that exist, whatever they hold, so that no edit is undone.
    pub fn missing(self, seen: &Observed) -> Result<Self> {
        let judge = |step: Step| {
            let exists = match &step {
                Step::File { path, .. } => seen.exists(path),
                Step::Object(locator, _) => seen.get::<Value>(locator)?.is_some(),
                _ => false,
            };
            Ok((!exists).then_some(step))
        };
        self.0.into_iter().map(judge).collect::<Vec<_>>().into_iter().collect()
    }

    /// Whether it does nothing but talk.
    pub fn is_talk(&self) -> bool {
        self.0.iter().all(|step| matches!(step, Step::Note(_) | Step::Warning(_) | Step::Shown(_)))
    }

    /// Whether it does more than wait, talk and keep books.
    pub fn is_change(&self) -> bool {
        self.0.iter().any(|step| match step {
            Step::Wait(wait) => wait.acts,
            Step::Together(plans) | Step::FirstThatWorks(plans) => plans.iter().any(Self::is_change),
            Step::Optional(_, plan) | Step::As(_, plan) => plan.is_change(),
            Step::Quiet(_) | Step::OnFailure(_) | Step::Hold(..) | Step::Queue | Step::Release => false,
            Step::Note(_) | Step::Warning(_) | Step::Shown(_) | Step::Later(_) => false,
            _ => true,
        })
    }
}

impl Ahead {
    fn filter(&mut self, plan: Plan, seen: &Observed, client: Client) -> Result<Plan> {
        // An error does not end the pass, so that all the queries are noted and can be observed side by side.
        let steps: Vec<_> = plan.0.into_iter().map(|step| self.step(step, seen, client)).collect();
        steps.into_iter().collect()
    }

    fn step(&mut self, step: Step, seen: &Observed, client: Client) -> Result<Plan> {
        let wrapped = |plan: Plan, wrap: &dyn Fn(Plan) -> Step| Ok((!plan.0.is_empty()).then(|| wrap(plan)).into());
        match step {
            // A failure is left for its turn, since in a dry run it may come of what was only pretended.
            Step::Later(ref plan) if !self.is_any => {
                if let Ok(plan) = plan(seen) {
                    return self.filter(plan, seen, client);
                }
            }
            Step::Optional(words, plan) => {
                return wrapped(self.filter(plan, seen, client)?, &|it| Step::Optional(words, it));
            }
            Step::Together(plans) => {
                let mut plans = plans
                    .into_iter()
                    .map(|plan| self.filter(plan, seen, client))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .collect::<Result<Vec<_>>>()?;
                plans.retain(|plan| !plan.0.is_empty());
                return Ok((!plans.is_empty()).then_some(Step::Together(plans)).into());
            }
            Step::Quiet(plan) => return wrapped(self.filter(plan, seen, client)?, &Step::Quiet),
            Step::As(client, plan) => return wrapped(self.filter(plan, seen, client)?, &|it| Step::As(client, it)),
            Step::Note(_) | Step::Warning(_) | Step::Shown(_) | Step::OnFailure(_) | Step::Release => {
                return Ok(step.into());
            }
            _ => {}
        }
        let is_so = self.is_so(&step, seen, client);
        if is_so.as_ref().is_ok_and(|is_so| *is_so) {
            return Ok(self.is_open.then(|| Step::later(move |_| Ok(step.clone().into()))).into());
        }
        self.is_open |= matches!(step, Step::Later(_) | Step::FirstThatWorks(_));
        self.is_any = true;
        self.paths.extend(step.files().into_iter().map(|(path, ..)| path.into()));
        match &step {
            Step::Absent(path) | Step::AbsentIfEmpty(path) => self.paths.push(path.clone()),
            Step::PrivateFolder(path)
            | Step::Link { path, .. }
            | Step::Extracted { to: path, .. }
            | Step::Fetched { to: path, .. }
            | Step::Bundled { to: path, .. } => self.paths.push(path.into()),
            Step::Swapped(first, second) => self.paths.extend([first.into(), second.into()]),
            Step::Service(_, unit) => self.units.push(unit),
            _ => {}
        }
        is_so?;
        Ok(match step {
            Step::Object(locator, object) if seen.get_as::<Value>(client, &locator)?.is_none() => {
                Step::NewObject(locator, object)
            }
            other => other,
        }
        .into())
    }

    fn is_so(&self, step: &Step, seen: &Observed, client: Client) -> Result<bool> {
        let stays =
            |path: &dyn AsRef<Path>| !self.paths.iter().any(|it| it.starts_with(path) || path.as_ref().starts_with(it));
        let is_untouched = |path: &str| !self.paths.iter().any(|it| Path::new(path).starts_with(it));
        Ok(match step {
            Step::File { path, content, .. } => seen.read(path)?.as_ref() == Some(content) && is_untouched(path),
            Step::Program { from, to } => seen.are_same(from, to)?,
            Step::Fetched { file, to, .. } => seen.digest(to)?.as_ref() == Some(&file.sha256) && is_untouched(to),
            Step::PrivateFolder(path) => seen.exists(path) && is_untouched(path),
            Step::Appended(_, lines) => lines.is_empty(),
            Step::Owned(it) => seen.owner(&it.path).is_none_or(|owner| owner == (it.user, it.group)) && stays(&it.path),
            Step::Link { path, target } => seen.link_target(path) == Some(target.into()) && is_untouched(path),
            Step::Absent(path) | Step::AbsentIfEmpty(path) => !seen.exists(path) && stays(path),
            Step::Service(verb, name) if !self.units.contains(name) => match verb {
                Verb::Restart => false,
                Verb::Stop => !matches!(seen.unit(*name)?.state, State::Running | State::Failed),
                Verb::Enable => seen.unit(*name)?.enabled,
                Verb::Disable => !seen.unit(*name)?.enabled,
            },
            Step::Sysctl(name, value) => kernel::sysctl(seen, name).as_ref() == Some(value),
            Step::Module(module, is_wanted) => module.is_loaded(seen) == *is_wanted,
            Step::NoBridge(name) => !kernel::bridges(seen).iter().any(|found| found == name),
            Step::Rule(rule, is_wanted) => seen.has_rule(*rule)? == *is_wanted,
            Step::Ruleset(None) => !seen.exists(kadm_config::layout::POLICY_RULES),
            Step::Object(locator, object) => !seen.differs(client, locator, object)?,
            Step::NoObject(locator) => seen
                .get_as::<Value>(client, locator)?
                .is_none_or(|live| !live["metadata"]["deletionTimestamp"].is_null()),
            Step::Wait(wait) if !self.is_any => matches!((wait.until)(seen), Ok(Progress::Done)),
            _ => false,
        })
    }
}
