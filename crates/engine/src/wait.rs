//! Waits, each with a deadline and a reason.

use std::{ops::ControlFlow, time::Duration};

use kadm_cluster::Api;
use kadm_host::load;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{Error, Event, Kind, Result, Run};

/// The runtime, systemd and health ports cannot be watched, only asked.
const POLL: Duration = Duration::from_millis(100);
/// Most waits end within this time, and are asked twice as often during it.
const EAGER_SPELL: Duration = Duration::from_secs(5);

pub enum Progress {
    Done,
    /// What is still in the way.
    Pending(String),
}

impl Progress {
    /// Done, or pending for the error's reason.
    pub fn of<T>(result: std::result::Result<T, impl std::fmt::Display>) -> Self {
        result.map_or_else(|error| Self::Pending(error.to_string()), |_| Self::Done)
    }

    pub fn when(done: bool, otherwise: impl Into<String>) -> Self {
        if done { Self::Done } else { Self::Pending(otherwise.into()) }
    }
}

fn gave_up(subject: &str, limit: Duration, last: &str) -> Error {
    let limit = kadm_config::GoDuration(limit);
    Error::new(Kind::Component, format!("gave up waiting for {subject} after {limit}: {last}"))
}

/// The end of a wait. Time counts for less while the machine is starved, since all of it then goes into the work.
struct Deadline {
    left: Duration,
    looked: Instant,
    /// A short wait is for something that can be done without.
    is_elastic: bool,
}

impl Deadline {
    fn after(limit: Duration) -> Self {
        Self { left: limit, looked: Instant::now(), is_elastic: limit >= Duration::from_secs(20) }
    }

    fn has_passed(&mut self) -> bool {
        let spent = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        self.left =
            self.left.saturating_sub(if self.is_elastic && load::is_starved() { spent / load::STRETCH } else { spent });
        self.left.is_zero()
    }
}

/// Says when a wait begins to take time, and reports its end even if it is cut short.
struct Waiting<'a> {
    run: &'a Run,
    subject: &'a str,
    since: Instant,
    is_announced: bool,
}

impl<'a> Waiting<'a> {
    fn new(run: &'a Run, subject: &'a str) -> Self {
        Self { run, subject, since: Instant::now(), is_announced: false }
    }

    fn announce(&mut self) {
        if !std::mem::replace(&mut self.is_announced, true) {
            self.run.emit(Event::Waiting { subject: self.subject.into() });
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_announced {
            self.run.reporter.waited(self.subject, self.since.into_std());
        }
    }
}

impl Run {
    /// Asks `look` until it is done. An error from it is a sure failure, and ends the wait. A dry run does not wait.
    pub async fn wait(
        &self,
        subject: &str,
        limit: Duration,
        mut look: impl AsyncFnMut() -> Result<Progress>,
    ) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        let mut deadline = Deadline::after(limit);
        let mut waiting = Waiting::new(self, subject);
        loop {
            let Progress::Pending(reason) = look().await? else { return Ok(()) };
            if deadline.has_passed() {
                return Err(gave_up(subject, limit, &reason));
            }
            waiting.announce();
            // Each look may cost a new client, which a starved machine would pay for.
            let pause = if waiting.since.elapsed() < EAGER_SPELL { POLL / 2 } else { load::stretched(POLL) };
            sleep(pause).await;
        }
    }

    /// Watches a list of objects until `look` is done with them.
    pub async fn watch(
        &self,
        subject: &str,
        limit: Duration,
        api: &Api,
        list: &str,
        look: impl Fn(&[&Value]) -> Progress,
    ) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        let mut deadline = Deadline::after(limit);
        let (mut last, mut waiting) = (None, Waiting::new(self, subject));
        loop {
            let watch = api.watch(list, |objects| {
                let Progress::Pending(reason) = look(objects) else { return ControlFlow::Break(()) };
                last = Some(reason);
                waiting.announce();
                ControlFlow::Continue(())
            });
            let passed = async {
                while !deadline.has_passed() {
                    sleep(POLL).await;
                }
            };
            match tokio::select! { biased; outcome = watch => Some(outcome), () = passed => None } {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) if !deadline.has_passed() => last = Some(error.to_string()),
                _ => return Err(gave_up(subject, limit, last.as_deref().unwrap_or("the API did not answer"))),
            }
            sleep(POLL * 2).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    #[tokio::test]
    async fn a_wait_that_runs_out_reports_the_last_reason() {
        let run = Run::new(kadm_host::Files::default(), Arc::new(Mutex::new(Vec::new())));
        let error =
            run.wait("etcd", Duration::ZERO, async || Ok(Progress::Pending("no leader".into()))).await.unwrap_err();
        assert_eq!(error.to_string(), "gave up waiting for etcd after 0s: no leader");
    }
}
