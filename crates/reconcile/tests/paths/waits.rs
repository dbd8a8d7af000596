//! How long a wait lasts, and an observation.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use kadm_config::{Component, layout::STRETCH};
use kadm_plan::{Answer, Progress, Query, Wait, agent::Server};
use kadm_reconcile::{Executor, Machine};
use kadm_state::{known_good::await_current, record::Record};

use crate::{
    HOSTED,
    machine::{Simulated, finish},
    specs,
    world::World,
};

#[test]
fn a_wait_gives_up_with_its_last_reason_and_later_on_a_starved_machine() {
    for (is_starved, limit, seconds) in [(false, 30, 30), (true, 30, 30 * u64::from(STRETCH)), (true, 3, 3)] {
        let machine = Simulated::new(World { is_starved, ..World::new() }, false);
        let (start, executor) = (machine.uptime(), Executor::new(machine.clone(), Arc::new(Mutex::new(Vec::new()))));
        let wait = Wait::new("nothing", Duration::from_secs(limit), |seen| {
            Ok(Progress::Pending(format!("{} s have passed", seen.waited.as_secs())))
        });
        let error = finish(executor.apply(wait)).unwrap_err();
        assert_eq!(error.0.message, format!("gave up waiting for nothing after {limit}s: {seconds} s have passed"));
        assert_eq!((machine.uptime() - start).as_secs(), seconds);
    }
}

#[test]
fn a_backup_waits_for_no_proof_while_the_api_server_is_down() {
    for (serving, steps) in [(Server::Primary, 1), (Server::Standby, 1), (Server::Nobody, 0)] {
        let (mut seen, mut status) = (HOSTED.observe(Record::is_self_hosted).0, HOSTED.node().status());
        status.components.iter_mut().find(|it| it.component == Component::ApiServer).unwrap().serving = serving;
        seen.add(Query::Agent(), Ok(Answer::Agent(status)));
        assert_eq!(await_current(&seen).unwrap().0.len(), steps, "{serving}");
    }
}

#[test]
fn phases_share_an_observation_only_while_it_is_recent() {
    let calls = |seconds| {
        let mut machine = Simulated::new(HOSTED.clone(), false);
        machine.runtime_delay = Duration::from_secs(seconds);
        let executor = Executor::new(machine.clone(), Arc::new(Mutex::new(Vec::new())));
        finish(executor.commit(&specs::apply(&HOSTED, &HOSTED, |_| {}))).unwrap();
        machine.runtime_calls.get()
    };
    let (quick, slow) = (calls(0), calls(1));
    assert!(2 * quick < slow, "{quick} and {slow}");
}
