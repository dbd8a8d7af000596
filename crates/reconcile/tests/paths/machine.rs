//! The simulated world behind the executor's queries and steps.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    future::{pending, poll_fn},
    path::PathBuf,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use jiff::Timestamp;
use kadm_config::{Component, EtcdVersion, layout::AGENT_UNIT};
use kadm_pki::PrivateKey;
use kadm_plan::{
    Answer, Client, Disk, Entry, Error, Kind, Patch, Query, Result, Selection, Step,
    cri::Exit,
    etcd::{Change, Quorum, Seat, Status},
    kernel,
    systemd::{KUBELET, State, Verb},
};
use kadm_reconcile::Machine;
use kadm_state::record::Record;
use serde_json::{Value, json};

use crate::{
    disk::Memory,
    node::{POISON, SERVING_CERTIFICATE},
    world::{Stop, World},
};

#[derive(Clone)]
pub struct Simulated {
    world: Rc<RefCell<World>>,
    stops: Option<Rc<RefCell<Vec<Stop>>>>,
    keys: Rc<RefCell<BTreeMap<String, String>>>,
    /// The disk of a pretence.
    scratch: Option<Rc<RefCell<Memory>>>,
    /// If not, a cluster whose API is down counts as empty, as in a dry run on a real machine.
    must_answer: bool,
    /// How long the runtime takes to list its containers, and how often it has done so.
    pub runtime_delay: Duration,
    pub runtime_calls: Rc<Cell<u32>>,
}

/// No simulated future waits for anything outside.
pub fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
    }
}

fn unless(is_up: bool, what: &str) -> Result<()> {
    if is_up { Ok(()) } else { Err(Error::new(Kind::Cluster, format!("{what} does not answer"))) }
}

impl Simulated {
    pub fn new(mut world: World, keeps_stops: bool) -> Self {
        // A command's holds end with its process.
        world.nodes.iter_mut().for_each(|node| node.holds.clear());
        world.pass(Duration::from_secs(2));
        Self {
            world: Rc::new(world.into()),
            stops: keeps_stops.then(Rc::default),
            keys: Rc::default(),
            scratch: None,
            must_answer: true,
            runtime_delay: Duration::ZERO,
            runtime_calls: Rc::default(),
        }
    }

    pub fn ending(&self) -> (World, Vec<(String, World)>) {
        (self.world.borrow().clone(), self.stops.as_ref().map(|stops| stops.take()).unwrap_or_default())
    }
}

fn quorum(world: &World) -> Result<Quorum> {
    let seat = |(member, node): (&kadm_plan::etcd::Member, &crate::node::Node)| {
        let version = node.primary(Component::Etcd).and_then(|it| EtcdVersion::of_image(it.pod.image()));
        Seat {
            member: member.clone(),
            status: version.map(|it| Status { leader: 1, version: it.to_string(), ..Status::default() }),
        }
    };
    let quorum = Quorum { seats: world.members.iter().zip(&world.nodes).map(seat).collect() };
    unless(quorum.seats.iter().any(Seat::is_healthy), "etcd").map(|()| quorum)
}

/// An object with the status that its controller would give it.
fn with_status(mut object: Value) -> Value {
    if object["kind"] == "DaemonSet" || object["kind"] == "Deployment" {
        let (all, is_hosted) = (
            object["spec"]["replicas"].as_u64().unwrap_or(1),
            object["metadata"]["name"].to_string().contains("self-hosted"),
        );
        let ready = if is_hosted && !object["spec"].to_string().contains(POISON) { all } else { 0 };
        object["status"] = json!({"desiredNumberScheduled": all, "updatedNumberScheduled": all, "currentNumberScheduled": all, "numberReady": ready, "replicas": all, "updatedReplicas": all, "readyReplicas": ready});
    }
    object
}

impl Machine for Simulated {
    fn now(&self) -> Timestamp {
        self.world.borrow().now
    }

    fn uptime(&self) -> Duration {
        self.now().as_duration().unsigned_abs()
    }

    fn is_starved(&self) -> bool {
        self.world.borrow().is_starved
    }

    async fn observe(&self, query: &Query) -> Result<Answer> {
        if matches!(query, Query::Containers()) {
            self.world.borrow_mut().now += self.runtime_delay;
            self.runtime_calls.update(|calls| calls + 1);
        }
        let (world, scratch) = (self.world.borrow(), self.scratch.as_ref().map(|it| it.borrow()));
        let (node, api) = (world.node(), || unless(world.has_api(), "the API").map(|()| &world.api));
        let disk = scratch.as_deref().unwrap_or(&node.disk);
        let pods = || {
            let mut pods = crate::api::Api::default();
            world.nodes.iter().flat_map(|it| it.pods()).for_each(|pod| pods.put(pod));
            api().map(|_| pods)
        };
        Ok(match query {
            Query::Entry(path) => Answer::Entry(disk.entry(path)),
            Query::Content(path) => Answer::Content(disk.read(path)?),
            Query::Listing(path) => Answer::Listing(disk.list(path)?),
            Query::Location(path) => Answer::Location(disk.location(path)),
            Query::AreSame(first, second) => Answer::AreSame(disk.read(first)? == disk.read(second)?),
            Query::HasModule(_) => Answer::HasModule(true),
            Query::HasProgram(_) => Answer::HasProgram(true),
            Query::KubeletVersion() => Answer::KubeletVersion("v1.33.4".parse().ok()),
            Query::Unit(name) => Answer::Unit(node.units.get(name.as_str()).cloned().unwrap_or_default()),
            Query::Journal(..) => Answer::Journal(Vec::new()),
            Query::Containers() => Answer::Containers(node.processes.iter().map(|it| it.container.clone()).collect()),
            Query::Sandboxes() => Answer::Sandboxes(node.processes.iter().map(|it| it.container.pod.clone()).collect()),
            Query::Exit(_) => Answer::Exit(Exit { code: 1, log: vec![format!("Error: unknown flag: --{POISON}")] }),
            Query::ExitOf(_, since) => {
                Answer::ExitOf(node.job_ended.filter(|at| at >= since).map(|_| Exit { code: 0, log: Vec::new() }))
            }
            Query::Agent() => Answer::Agent(unless(node.is_running(AGENT_UNIT), "the agent").map(|()| node.status())?),
            Query::Health(component, ..) => Answer::Health(unless(node.serves(*component), component.name())?),
            Query::Usable(_) => Answer::Usable(api().map(drop)?),
            Query::Anonymous(_, path) => Answer::Anonymous(unless(
                if path == "/healthz" { node.is_running(KUBELET) } else { world.has_api() },
                path,
            )?),
            Query::Serves(..) => Answer::Serves(api().map(drop)?),
            Query::IsKubeletTrusted(address) => Answer::IsKubeletTrusted(
                world.nodes.iter().any(|it| it.address == address.ip() && it.disk.exists(SERVING_CERTIFICATE)),
            ),
            Query::Object(..) if !self.must_answer && !world.has_api() => Answer::Object(None),
            Query::Objects(_) if !self.must_answer && !world.has_api() => Answer::Objects(Vec::new()),
            Query::Object(_, locator) if locator.all.kind == "Pod" => Answer::Object(pods()?.get(locator)),
            Query::Object(_, locator) => Answer::Object(api()?.get(locator).map(with_status)),
            Query::Objects(all) if all.kind == "Pod" => Answer::Objects(pods()?.list(all)),
            Query::Objects(all) => Answer::Objects(api()?.list(all)),
            Query::Rehearsal(_, locator, object) => Answer::Rehearsal(api()?.patched(locator, Patch::Apply, object)?),
            Query::Quorum(_) => Answer::Quorum(quorum(&world)?),
            Query::Keys(names, algorithm) => {
                let key = |name: &String| {
                    self.keys
                        .borrow_mut()
                        .entry(name.clone())
                        .or_insert_with(|| PrivateKey::generate(*algorithm).unwrap().pem().into())
                        .clone()
                };
                Answer::Keys(names.iter().map(key).collect())
            }
            Query::Random(_) => Answer::Random([7 + world.own as u8; 32]),
            other => panic!("{other:?} is not simulated"),
        })
    }

    async fn perform(&self, step: &Step, _: Client) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        // Nothing is written at the very moment at which a process has started.
        world.now += Duration::from_millis(1);
        let (now, has_api) = (world.now, unless(world.has_api(), "the API"));
        let (node, api) = (&mut world.nodes[world.own], &mut world.api);
        match step {
            Step::File { path, .. } if world.unwritable == Some(path) => {
                return Err(Error::new(Kind::Host, "the disk is full"));
            }
            Step::File { .. } | Step::KeyPair(_) => {
                step.files().iter().for_each(|(path, content, _)| node.disk.write(path, content, now))
            }
            Step::Program { to, .. } | Step::Extracted { to, .. } | Step::Copied { to, .. } => {
                node.disk.write(to, "kadm", now)
            }
            Step::PrivateFolder(path) => node.disk.put(path, Entry { is_folder: true, ..Entry::default() }, &[]),
            Step::Link { path, target } => {
                node.disk.put(path, Entry { link: Some(PathBuf::from(target)), ..Entry::default() }, &[])
            }
            Step::Absent(path) => drop(node.disk.take(path)),
            Step::Swapped(first, second) => node.disk.swap(first, second),
            Step::Sysctl(name, value) => node.disk.write(kernel::sysctl_path(name), value, now),
            Step::Module(module, _) => node.disk.write(module.sign(), "1", now),
            Step::Service(Verb::Restart, name) => node.start(name, now),
            Step::Service(Verb::Stop, name) => node.units.get_mut(name).unwrap().state = State::Stopped,
            Step::Service(verb, name) => node.units.get_mut(name).unwrap().enabled = *verb == Verb::Enable,
            Step::NoPod(pod) => node.processes.retain(|it| it.container.pod != *pod),
            Step::Stopped(container, _) => node.processes.retain(|it| it.container != *container),
            Step::Object(locator, object) | Step::NewObject(locator, object) => {
                api.put(has_api.and_then(|()| api.patched(locator, Patch::Apply, object))?)
            }
            Step::Created(object) => has_api.map(|()| api.put(object.clone()))?,
            Step::Patched(locator, kind, patch) => api.put(has_api.and_then(|()| api.patched(locator, *kind, patch))?),
            Step::NoObject(locator) if locator.all.kind == "Pod" => {
                has_api.map(|()| node.processes.retain(|it| it.container.pod.name != locator.name))?
            }
            Step::NoObject(locator) | Step::NoDeadPod(locator) => drop(has_api.map(|()| api.objects.remove(locator))?),
            Step::Etcd(_, Change::AddLearner(peer)) => world.add_member(peer, true),
            Step::Etcd(_, Change::Promote(member)) => world.members[member.id as usize - 1].is_learner = false,
            Step::Etcd(_, Change::Remove(member)) => world.members.retain(|it| it.id != member.id),
            Step::Hold(components, _) => node.holds.extend(components),
            Step::Release => node.holds.clear(),
            Step::Etcd(..)
            | Step::Snapshot
            | Step::Queue
            | Step::UnitsReloaded
            | Step::SysctlsLoaded(_)
            | Step::StoppedUnseen(..) => {}
            other => panic!("{:?} is not simulated", other.effect()),
        }
        world.pass(Duration::from_millis(10));
        if let (Some(stops), Some((action, target))) = (&self.stops, step.effect()) {
            stops.borrow_mut().push((format!("{action:?} {target}"), world.clone()));
        }
        Ok(())
    }

    async fn pause(&self, time: Duration) {
        self.world.borrow_mut().pass(time.max(Duration::from_millis(500)));
        let mut has_yielded = false;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    async fn watch(&self, _: &Selection, _: Client, _: &Cell<bool>) -> Infallible {
        pending().await
    }

    fn as_node(&self, _: &Record) -> Self {
        self.clone()
    }

    fn scratch(&self, must_answer: bool) -> Self {
        Self { scratch: Some(Rc::new(self.world.borrow().node().disk.clone().into())), must_answer, ..self.clone() }
    }

    fn pretend(&self, step: &Step, _: Client) {
        let disk = &mut self.scratch.as_ref().unwrap().borrow_mut();
        step.files().iter().for_each(|(path, content, _)| disk.write(path, content, self.now()));
        match step {
            Step::Absent(path) => drop(disk.take(path)),
            Step::Swapped(first, second) => disk.swap(first, second),
            _ => {}
        }
    }
}
