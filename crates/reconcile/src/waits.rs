//! Observing for a question, once or until a wait is over. Each wait has a deadline and a reason.

use std::{cell::Cell, convert::Infallible, future::pending, pin::pin, time::Duration};

use futures::{
    StreamExt,
    channel::mpsc,
    future::{Either, join, select},
    stream,
};
use kadm_config::{GoDuration, layout::STRETCH};
use kadm_diagnosis::Finding;
use kadm_plan::{
    Client, Error, Event, Kind, Observed, Plan, Progress, Query, Reporter, Result, Wait, cause::FailureDetector,
};

use crate::Machine;

const SIDE_BY_SIDE: usize = 16;
/// The runtime, systemd and health ports cannot be watched, only asked.
const POLL: Duration = Duration::from_millis(100);
/// Most waits end within this time, and are asked twice as often during it.
const EAGER_SPELL: Duration = Duration::from_secs(5);
/// A watch may be lost, and time alone can end a wait.
const WATCHED_POLL: Duration = Duration::from_secs(1);
/// etcd refuses changes for seconds at a time, and each try is several new connections.
const RETRY: Duration = Duration::from_millis(300);
const DETECTOR_POLL: Duration = Duration::from_millis(500);
/// A restart of the runtime leaves containers running, and takes less than this.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(8);
/// When a wait first says what is in its way. It says so again each time that it has lasted twice as long.
const LONG: Duration = Duration::from_secs(15);
/// Others change a node and its cluster too, so an observation is used for no longer than this.
const RECENT: Duration = Duration::from_millis(500);

/// What has been observed since the last step, with the uptime at which that began.
#[derive(Default)]
pub struct Recent(Option<(Duration, Observed)>);

pub struct Observer<'a, M>(pub &'a M);

impl<M: Machine> Observer<'_, M> {
    pub async fn observe<T>(
        &self,
        waited: Duration,
        question: impl Fn(&Observed) -> Result<T>,
    ) -> (Observed, Result<T>) {
        self.complete(Observed::new(self.0.now(), waited, self.0.is_starved()), question).await
    }

    /// The same, and observes only what `recent` lacks.
    pub async fn observe_after<T>(
        &self,
        recent: Recent,
        question: impl Fn(&Observed) -> Result<T>,
    ) -> (Recent, Result<T>) {
        let (now, seen) = (self.0.uptime(), Observed::new(self.0.now(), Duration::ZERO, self.0.is_starved()));
        let (since, earlier) =
            recent.0.filter(|(since, _)| now < *since + RECENT).unwrap_or((now, Observed::default()));
        let (seen, answer) = self.complete(seen.with_answers_of(earlier), question).await;
        (Recent(Some((since, seen))), answer)
    }

    async fn complete<T>(
        &self,
        mut seen: Observed,
        question: impl Fn(&Observed) -> Result<T>,
    ) -> (Observed, Result<T>) {
        loop {
            let answer = question(&seen);
            let mut missed = seen.take_missed();
            if missed.is_empty() {
                return (seen, answer);
            }
            // Files are cheap, and decide what else is worth asking.
            if missed.iter().any(Query::is_about_files) {
                missed.retain(Query::is_about_files);
            }
            let answers: Vec<_> =
                stream::iter(&missed).map(|query| self.0.observe(query)).buffered(SIDE_BY_SIDE).collect().await;
            missed.into_iter().zip(answers).for_each(|(query, answer)| seen.add(query, answer));
        }
    }

    fn stretched(&self, usual: Duration) -> Duration {
        if self.0.is_starved() { usual * STRETCH } else { usual }
    }

    /// Ends only when something has gone wrong for good.
    async fn detect(&self, detector: &FailureDetector) -> Result<Infallible> {
        let (mut exits, mut runtime_seen) = (Vec::new(), self.0.uptime());
        for round in 0_u64.. {
            // Asking systemd and the journal costs a process each time.
            let judge = |seen: &Observed| {
                let Err(down) = seen.containers() else {
                    let exits = detector.judge_exits(seen, &exits)?;
                    return if round % 4 == 2 { detector.judge_kubelet(seen) } else { Ok(()) }.map(|()| Some(exits));
                };
                if self.0.uptime() - runtime_seen < seen.stretched(RUNTIME_TIMEOUT) {
                    Ok(None)
                } else {
                    Err(Error(Box::new(kadm_plan::Failure { kind: Kind::Component, ..*down.0 })))
                }
            };
            if let Some(judged) = self.observe(Duration::ZERO, judge).await.1? {
                (exits, runtime_seen) = (judged, self.0.uptime());
            }
            self.0.pause(self.stretched(DETECTOR_POLL).min(2 * DETECTOR_POLL)).await;
        }
        pending().await
    }

    async fn poll(
        &self,
        wait: &Wait,
        announce: impl Fn(&str),
        has_changed: &Cell<bool>,
        act: impl AsyncFn(Plan) -> Result<()>,
    ) -> Result<()> {
        let (start, mut looked, mut left) = (self.0.uptime(), self.0.uptime(), wait.limit);
        loop {
            has_changed.set(false);
            let (reason, pause) = match self.observe(self.0.uptime() - start, &*wait.until).await.1? {
                Progress::Done => return Ok(()),
                Progress::Finish(plan) => return act(plan).await,
                Progress::Try(plan) => act(plan).await.map_or_else(
                    |error| (error.0.message, RETRY),
                    |()| ("it has just been asked for".into(), Duration::ZERO),
                ),
                Progress::Pending(reason) if wait.watch.is_some() => (reason, WATCHED_POLL),
                Progress::Pending(reason) if wait.acts => (reason, RETRY),
                // Each look may cost a new client, which a starved machine would pay for.
                Progress::Pending(reason) => {
                    (reason, if self.0.uptime() - start < EAGER_SPELL { POLL / 2 } else { self.stretched(POLL) })
                }
            };
            // Time counts for less while the machine is starved. A short wait is for something that can be done
            // without.
            let spent = self.0.uptime().saturating_sub(std::mem::replace(&mut looked, self.0.uptime()));
            left = left.saturating_sub(if wait.limit >= Duration::from_secs(20) && self.0.is_starved() {
                spent / STRETCH
            } else {
                spent
            });
            if left.is_zero() {
                return Err(Error::new(
                    Kind::Component,
                    format!("gave up waiting for {} after {}: {reason}", wait.subject, GoDuration(wait.limit)),
                ));
            }
            announce(&reason);
            while !has_changed.get() && self.0.uptime() - looked < pause {
                self.0.pause(if wait.watch.is_some() { POLL / 10 } else { pause }).await;
            }
        }
    }
}

/// Asks until the wait is over. `act` carries out the steps that it answers with.
pub async fn wait<M: Machine>(
    machine: &M,
    reporter: &dyn Reporter,
    wait: &Wait,
    client: Client,
    act: impl AsyncFn(Plan) -> Result<()>,
) -> Result<()> {
    let (observer, has_changed, is_announced, start) =
        (Observer(machine), Cell::new(false), Cell::new(false), machine.uptime());
    let (next_word, (is_long, mut reminders)) = (Cell::new(LONG), mpsc::unbounded());
    let announce = |reason: &str| {
        if !is_announced.replace(true) {
            reporter.report(Event::Waiting { subject: wait.subject.clone() })
        }
        if !reason.is_empty() && machine.uptime() - start > next_word.get() {
            next_word.set(2 * next_word.get());
            let _ = is_long.unbounded_send(());
            reporter.report(Event::Note { message: format!("still waiting for {}: {reason}", wait.subject) });
        }
    };
    let diagnose = async {
        let mut named = Vec::new();
        while reminders.next().await.is_some() {
            let found = machine.obstacles().await;
            found
                .iter()
                .filter(|it| !named.contains(*it))
                .for_each(|it| reporter.report(Event::Warning { message: it.to_string() }));
            named = found;
        }
        pending().await
    };
    let detect = pin!(async {
        match &wait.detector {
            Some(detector) => observer.detect(detector).await,
            None => pending().await,
        }
    });
    let watch = pin!(async {
        match &wait.watch {
            Some(objects) => join(machine.watch(objects, client, &has_changed), diagnose).await.0,
            None => diagnose.await,
        }
    });
    let outcome = match select(pin!(observer.poll(wait, announce, &has_changed, act)), select(detect, watch)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((Either::Left((Err(failure), _)), _)) => Err(failure),
    };
    if is_announced.get() {
        reporter.waited(&wait.subject, machine.uptime() - start);
    }
    match outcome {
        // A short wait is for something that can be done without.
        Err(error) if error.0.kind == Kind::Component && wait.limit > LONG => {
            Err(blamed(error, &machine.obstacles().await))
        }
        outcome => outcome,
    }
}

/// Adds what is wrong with the machine or its network.
fn blamed(mut error: Error, obstacles: &[Finding]) -> Error {
    error.0.remedy = error.0.remedy.take().or(obstacles.first().and_then(Finding::remedy));
    error.details(obstacles.iter().map(|it| &it.cause))
}
