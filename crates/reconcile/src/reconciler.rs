//! Takes a node to its spec: first through the list without changing anything, and then for real.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, Mutex, PoisonError},
};

use kadm_plan::{Error, Event, Plan, Result, section};
use kadm_state::{NodeSpec, Phase, change::Journal};

use crate::{
    Executor, Machine,
    executor::{Mode, Scope},
    list::{LIST, Row, Stage},
    record,
    waits::Recent,
};

/// What a reconciliation would do.
#[derive(Default)]
pub struct Preview {
    /// The differences, for people.
    pub text: String,
    pub is_change: bool,
}

fn rows(spec: &NodeSpec, chosen: impl Fn(Stage) -> bool) -> impl Iterator<Item = &'static Row> {
    LIST.iter().filter(move |row| chosen(row.stage) && row.phases.iter().any(|phase| spec.selects(*phase)))
}

fn label(spec: &NodeSpec, row: &Row) -> Option<&'static str> {
    spec.phases.iter().filter(|it| row.is_reported && row.phases.contains(&it.phase)).find_map(|it| it.label)
}

fn has_cluster(spec: &NodeSpec) -> bool {
    spec.existing().is_some() && !spec.selects(Phase::Recover) && !spec.selects(Phase::Address)
}

impl<M: Machine> Executor<M> {
    pub async fn reconcile(&self, spec: &NodeSpec) -> Result<()> {
        self.preview(spec).await?;
        self.commit(spec).await
    }

    /// This machine as it will be once it has the spec's keys and certificates.
    pub async fn with_credentials(&self, spec: &NodeSpec) -> Result<Self> {
        let scratch =
            self.on(self.machine.as_node(&spec.record)).previewing(Arc::new(Mutex::new(Vec::new())), has_cluster(spec));
        for row in rows(spec, |stage| stage == Stage::Files) {
            scratch.converge(|seen| (row.plan)(spec, seen)).await?;
        }
        Ok(scratch)
    }

    /// Runs the checks and plans all else. Whatever can be refused is refused here, and nothing is changed.
    pub async fn preview(&self, spec: &NodeSpec) -> Result<Preview> {
        let (events, mut preview) = (Arc::new(Mutex::new(Vec::new())), Preview::default());
        let scratch = self.on(self.machine.as_node(&spec.record)).previewing(events.clone(), has_cluster(spec));
        let mut checker = self.on(scratch.machine.clone());
        checker.mode = Mode::Real;
        let rest = rows(spec, |stage| stage == Stage::Node || (stage == Stage::Cluster && has_cluster(spec)));
        rows(spec, |stage| stage == Stage::Check).find_map(|row| label(spec, row)).inspect(|label| self.enter(label));
        // A check by itself may need the files that a later step brings.
        if spec.join().is_some() && !spec.selects(Phase::SharedKeys) {
            scratch.converge(|seen| kadm_certs::given(spec, seen)).await?;
        }
        let (mut others, mut recent) = (Vec::new(), Recent::default());
        for row in
            rows(spec, |stage| stage == Stage::Files).chain(rows(spec, |stage| stage == Stage::Check)).chain(rest)
        {
            if row.stage == Stage::Check {
                label(spec, row).inspect(|label| self.enter(label));
                checker.converge_after(&mut recent, |seen| (row.plan)(spec, seen)).await?;
                continue;
            }
            scratch.converge_after(&mut recent, |seen| (row.plan)(spec, seen)).await?;
            let (mut shown, mut changes) = (String::new(), Vec::new());
            for event in events.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
                match event {
                    Event::Difference { text } => shown += &text,
                    Event::Changed { action, target, .. } => {
                        changes.push(format!("{} {target}", format!("{action:?}").to_lowercase()))
                    }
                    _ => {}
                }
            }
            preview.is_change |= !changes.is_empty();
            if shown.is_empty() && spec.upgrade().is_none() {
                others.extend(changes);
            }
            preview.text += &shown;
        }
        preview.text += &section("Also", "", others);
        Ok(preview)
    }

    /// Carries out what has been previewed. A change to a working node that fails is taken back.
    pub async fn commit(&self, spec: &NodeSpec) -> Result<()> {
        let (run, rolls_back) = (self.on(self.machine.as_node(&spec.record)), Cell::new(false));
        let Err(error) = run.with_fallback(async |scope| run.follow_list(scope, spec, &rolls_back).await).await else {
            return Ok(());
        };
        let Some(earlier) = spec.earlier().filter(|_| spec.selects(Phase::Change) && self.mode == Mode::Real) else {
            return Err(error);
        };
        if !run.ask(|seen| Ok(Journal::exists(seen))).await? {
            return run.apply(record::release(spec)).await.and(Err(error.clone())).or(Err(error));
        }
        if !rolls_back.get() {
            return Err(error);
        }
        self.warn(format!("{}; rolling back", error.0.message));
        Err(rolled_back(
            error,
            run.with_fallback(async |scope| run.follow_list(scope, &earlier, &rolls_back).await).await,
        ))
    }

    async fn follow_list(&self, scope: Scope<'_>, spec: &NodeSpec, rolls_back: &Cell<bool>) -> Result<()> {
        // A phase is reported at its first row with work to do, or else at its last.
        let all: Vec<_> = rows(spec, |stage| stage != Stage::Check).collect();
        let (reported, mut recent) = (RefCell::new(Vec::new()), Recent::default());
        for (index, row) in all.iter().enumerate() {
            rolls_back.set((row.rolls_back)(spec));
            let own = label(spec, row);
            let is_last = !all[index + 1..].iter().any(|later| label(spec, later) == own);
            let enter = |plan: &Plan| {
                if let Some(own) = own.filter(|own| !plan.0.is_empty() || (is_last && !reported.borrow().contains(own)))
                {
                    reported.borrow_mut().push(own);
                    self.enter(own);
                }
            };
            self.converge_from(scope, &mut recent, &|seen| (row.plan)(spec, seen), &enter).await?;
        }
        Ok(())
    }
}

fn rolled_back(error: Error, rollback: Result<()>) -> Error {
    match rollback {
        Ok(()) => error.details(["the change was rolled back"]),
        Err(second) => error.details([format!("the rollback failed too: {second}")]).remedy("see `kadm status`"),
    }
}
