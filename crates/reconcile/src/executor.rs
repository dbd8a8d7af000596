//! The one executor. It observes what a phase asks for, and carries a plan out or only shows it.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all},
    stream,
};
use kadm_config::yaml;
use kadm_plan::{
    Action, Client, Disk, Error, Event, Fallback, Observed, Plan, Progress, Reporter, Result, Step, Wait, difference,
};
use serde_json::Value;

use crate::{
    Machine,
    waits::{self, Observer, Recent},
};

const SIDE_BY_SIDE: usize = 16;
/// How often a plan is made again when someone else has changed one of its objects first.
const TRIES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Real,
    DryRun,
    /// A dry run for kadm itself, to refuse what would be refused and to show the differences.
    Preview,
}

#[derive(Clone)]
pub struct Executor<M> {
    pub machine: M,
    pub(crate) reporter: Arc<dyn Reporter>,
    pub(crate) mode: Mode,
}

/// What the steps of one plan share.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    client: Client,
    is_quiet: bool,
    fallback: &'a Mutex<Fallback>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<M: Machine> Executor<M> {
    pub fn new(machine: M, reporter: Arc<dyn Reporter>) -> Self {
        Self { machine, reporter, mode: Mode::Real }
    }

    pub fn on(&self, machine: M) -> Self {
        Self { machine, ..self.clone() }
    }

    /// From here on nothing is changed, and each change is shown.
    pub fn begin_dry_run(&mut self) {
        if self.mode == Mode::Real {
            (self.machine, self.mode) = (self.machine.scratch(false), Mode::DryRun);
            self.emit(Event::DryRun);
        }
    }

    pub(crate) fn previewing(&self, reporter: Arc<dyn Reporter>, must_answer: bool) -> Self {
        Self { mode: Mode::Preview, ..Self::new(self.machine.scratch(must_answer), reporter) }
    }

    /// Takes a lock or a port of this machine, for as long as the result lives. A dry run takes nothing.
    pub fn acquire<T>(&self, take: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        (self.mode == Mode::Real).then(take).transpose()
    }

    /// Does `work` that needs the steps before it to have been made. A dry run cannot look that far.
    pub async fn afterwards<T>(&self, work: impl AsyncFnOnce() -> Result<T>) -> Result<Option<T>> {
        if self.mode == Mode::Real { work().await.map(Some) } else { Ok(None) }
    }

    /// Leaves it to `otherwise`, unless the user has `agreed` or nothing will be changed.
    pub fn require(&self, agreed: bool, otherwise: impl FnOnce() -> Result<()>) -> Result<()> {
        if agreed || self.mode != Mode::Real { Ok(()) } else { otherwise() }
    }

    pub fn confirm(&self, agreed: bool, flag: &str, question: &str) -> Result<()> {
        let refusal = || {
            Error::input("nothing was changed, since the answer was not yes")
                .remedy(format!("give --{flag} to skip the question"))
        };
        self.require(agreed, || self.reporter.confirm(question).then_some(()).ok_or_else(refusal))
    }

    pub fn emit(&self, event: Event) {
        self.reporter.report(event);
    }

    pub fn note(&self, message: impl Display) {
        self.emit(Event::Note { message: message.to_string() });
    }

    pub fn warn(&self, message: impl Display) {
        self.emit(Event::Warning { message: message.to_string() });
    }

    /// Reports what follows under `label`.
    pub fn enter(&self, label: &str) {
        self.emit(Event::PhaseStarted { phase: label.into() });
    }

    /// Answers a pure question about the node and its cluster, observing whatever it turns out to need.
    pub async fn ask<T>(&self, question: impl Fn(&Observed) -> Result<T>) -> Result<T> {
        self.observe(question).await.1
    }

    /// The same, with the observation that the answer came from.
    pub async fn observe<T>(&self, question: impl Fn(&Observed) -> Result<T>) -> (Observed, Result<T>) {
        Observer(&self.machine).observe(Duration::ZERO, question).await
    }

    /// Carries out what is lacking of a plan, and says whether that was a change.
    pub async fn apply(&self, plan: impl Into<Plan>) -> Result<bool> {
        let plan = plan.into();
        self.converge(|_| Ok(plan.clone())).await
    }

    /// Plans and applies, and plans again when someone else has changed one of the objects first.
    pub async fn converge(&self, plan: impl Fn(&Observed) -> Result<Plan>) -> Result<bool> {
        self.converge_after(&mut Recent::default(), plan).await
    }

    /// The same for one of several plans in a row.
    pub(crate) async fn converge_after(
        &self,
        recent: &mut Recent,
        plan: impl Fn(&Observed) -> Result<Plan>,
    ) -> Result<bool> {
        self.with_fallback(async |scope| self.converge_from(scope, recent, &plan, &|_| {}).await).await
    }

    /// Runs `work`, and if it fails, what its last [`Step::OnFailure`] has said.
    pub(crate) async fn with_fallback<T>(&self, work: impl AsyncFnOnce(Scope<'_>) -> Result<T>) -> Result<T> {
        let fallback = Mutex::default();
        let scope = Scope { client: Client::Node, is_quiet: false, fallback: &fallback };
        let error = match work(scope).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        let Fallback { plan, outcome, remedy } = std::mem::take(&mut *locked(&fallback));
        self.machine.perform(&Step::Release, scope.client).await?;
        Err(match self.converge_in(scope, &|_| Ok(plan.clone())).await {
            Ok(_) => error.details(outcome),
            Err(second) => error
                .details([format!("the rollback failed too: {second}")])
                .remedy(remedy.unwrap_or("see `kadm status`")),
        })
    }

    async fn converge_in(&self, scope: Scope<'_>, plan: &dyn Fn(&Observed) -> Result<Plan>) -> Result<bool> {
        self.converge_from(scope, &mut Recent::default(), plan, &|_| {}).await
    }

    /// Plans from what is `recent`, and leaves that for the next plan unless a step has been taken.
    pub(crate) fn converge_from<'a>(
        &'a self,
        scope: Scope<'a>,
        recent: &'a mut Recent,
        plan: &'a dyn Fn(&Observed) -> Result<Plan>,
        planned: &'a dyn Fn(&Plan),
    ) -> LocalBoxFuture<'a, Result<bool>> {
        async move {
            let (observer, mut tries) = (Observer(&self.machine), 0);
            loop {
                let question = |seen: &Observed| plan(seen)?.lacking_for(seen, scope.client);
                let (seen, lacking) = observer.observe_after(std::mem::take(recent), question).await;
                let lacking = lacking?;
                if lacking.is_talk() {
                    *recent = seen;
                }
                planned(&lacking);
                tries += 1;
                match self.carry_out(scope, &lacking).await {
                    Err(error) if error.is_conflict() && tries < TRIES => {}
                    outcome => return outcome.map(|()| lacking.is_change()),
                }
            }
        }
        .boxed_local()
    }

    fn carry_out<'a>(&'a self, scope: Scope<'a>, plan: &'a Plan) -> LocalBoxFuture<'a, Result<()>> {
        let together = |a: &Step, b: &Step| {
            [a, b].iter().all(|it| matches!(it, Step::Object(..) | Step::NewObject(..)))
                || matches!((a, b), (Step::NoPod(_), Step::NoPod(_)))
        };
        let is_credential = |it: &Step| matches!(it, Step::File { secret: true, .. } | Step::KeyPair(_));
        async move {
            // For the lab's sweep a run of keys and certificates counts as one change.
            for stretch in plan.0.chunk_by(|a, b| together(a, b) || (is_credential(a) && is_credential(b))) {
                for batch in stretch.chunk_by(together) {
                    let outcomes: Vec<_> =
                        stream::iter(batch).map(|step| self.step(scope, step)).buffered(SIDE_BY_SIDE).collect().await;
                    outcomes.into_iter().collect::<Result<()>>()?;
                }
                if self.mode == Mode::Real && !scope.is_quiet && stretch[0].effect().is_some() {
                    crash_point();
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    async fn step(&self, scope: Scope<'_>, step: &Step) -> Result<()> {
        let is_real = self.mode == Mode::Real;
        match step {
            Step::Note(message) => self.note(message),
            Step::Warning(message) => self.warn(message),
            Step::Shown(text) if self.mode == Mode::Preview && !text.is_empty() => {
                self.emit(Event::Difference { text: text.clone() })
            }
            Step::Shown(_) => {}
            Step::OnFailure(fallback) if is_real => *locked(scope.fallback) = fallback.clone(),
            Step::OnFailure(_) => {}
            Step::Quiet(plan) => self.carry_out(Scope { is_quiet: true, ..scope }, plan).await?,
            Step::As(client, plan) => self.carry_out(Scope { client: *client, ..scope }, plan).await?,
            Step::Optional(words, plan) => {
                if let (Err(error), Some(words)) = (self.carry_out(scope, plan).await, words) {
                    self.warn(format!(
                        "{words}{}",
                        [error.0.message].into_iter().chain(error.0.details).collect::<Vec<_>>().join(": ")
                    ));
                }
            }
            Step::Together(plans) => {
                let mut errors = join_all(plans.iter().map(|plan| self.carry_out(scope, plan)))
                    .await
                    .into_iter()
                    .filter_map(Result::err);
                errors.next().map_or(Ok(()), |first| {
                    Err(errors.fold(first, |all, next| all.details([next.0.message]).details(next.0.details)))
                })?;
            }
            Step::FirstThatWorks(plans) => {
                let mut first = None;
                for plan in plans {
                    let Err(error) = self.carry_out(scope, plan).await else { return Ok(()) };
                    self.warn(&error.0.message);
                    first.get_or_insert(error);
                }
                first.map_or(Ok(()), Err)?;
            }
            // What is only pretended has no outcome to plan from, so there a failure says nothing.
            Step::Later(plan) => self
                .converge_in(scope, &**plan)
                .await
                .map(drop)
                .or_else(|error| if is_real { Err(error) } else { Ok(()) })?,
            Step::Wait(wait) if is_real => {
                let act = async |plan: Plan| self.converge_in(scope, &|_| Ok(plan.clone())).await.map(drop);
                waits::wait(&self.machine, &*self.reporter, wait, scope.client, act).await?;
            }
            Step::Wait(wait) => self.pretend_wait(scope, wait).await?,
            _ => self.change(scope, step).await?,
        }
        Ok(())
    }

    async fn pretend_wait(&self, scope: Scope<'_>, wait: &Wait) -> Result<()> {
        match if wait.acts && self.mode == Mode::DryRun { self.ask(&*wait.until).await.ok() } else { None } {
            Some(Progress::Try(plan) | Progress::Finish(plan)) => self.carry_out(scope, &plan).await?,
            _ if wait.acts => self.emit(Event::Changed {
                action: Action::Update,
                target: wait.subject.clone(),
                planned: true,
                difference: None,
            }),
            _ => {}
        }
        Ok(())
    }

    async fn change(&self, scope: Scope<'_>, step: &Step) -> Result<()> {
        let (mut effect, mut shown) = (step.effect().filter(|_| !scope.is_quiet), None);
        if let (
            Some((action, _)),
            Step::File { path, .. } | Step::Program { to: path, .. } | Step::Fetched { to: path, .. },
        ) = (&mut effect, step)
            && !self.ask(|seen| Ok(seen.exists(path))).await?
        {
            *action = Action::Create;
        }
        if self.mode == Mode::DryRun {
            shown = self.ask(|seen| shown_difference(seen, step)).await.unwrap_or_default();
        }
        if self.mode == Mode::Real {
            self.machine.perform(step, scope.client).await?
        } else {
            self.machine.pretend(step, scope.client)
        }
        let key = if let Step::KeyPair([(path, ..), _]) = step { Some((Action::Update, path.clone())) } else { None };
        for (action, target) in key.into_iter().chain(effect) {
            self.emit(Event::Changed {
                action,
                target: self.machine.locate(target),
                planned: self.mode != Mode::Real,
                difference: shown.clone(),
            });
        }
        Ok(())
    }
}

/// What a step would change, unless that is secret.
fn shown_difference(seen: &Observed, step: &Step) -> Result<Option<String>> {
    /// What the server adds to an object is no difference.
    fn within(old: &Value, new: &Value) -> Value {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                new.iter().filter_map(|(key, new)| Some((key.clone(), within(old.get(key)?, new)))).collect()
            }
            (Value::Array(old), Value::Array(new)) => old
                .iter()
                .enumerate()
                .map(|(index, old)| new.get(index).map_or(old.clone(), |new| within(old, new)))
                .collect(),
            _ => old.clone(),
        }
    }
    Ok(match step {
        Step::File { path, content, secret: false, .. } => {
            Some(difference(&seen.text_or_empty(path), &String::from_utf8_lossy(content)))
        }
        Step::Object(locator, body) | Step::NewObject(locator, body) | Step::Patched(locator, _, body)
            if locator.all.kind != "Secret" =>
        {
            let old = seen.get(locator)?.filter(|_| body.is_object()).map(|old| yaml::write(&within(&old, body)));
            Some(difference(&old.unwrap_or_default(), &yaml::write(body)))
        }
        _ => None,
    })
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
