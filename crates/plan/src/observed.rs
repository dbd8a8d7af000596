//! What is there, as plain data.
//!
//! A phase may look up what has not been observed yet. It then gets an error, or "no such file", and the query is
//! noted. The executor throws that result away, observes what was missed, and calls the phase again. So a phase does
//! no I/O, and nothing else has to know what it reads.

use std::{
    cell::RefCell,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use kadm_components::Pod;
use kadm_config::{CgroupDriver, Component, Endpoint, Version, documents::KeyAlgorithm};
use kadm_pki::PrivateKey;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Client, Disk, Entry, Error, Kind, Location, Locator, Result, Selection, agent,
    bundle::{Manifest, Mirror, Sha256, Source},
    cri::{CniFolders, Container, Exit, Hosting, Sandbox},
    etcd::{External, Quorum},
    network::{self, Neighbour, Rule, Zone},
    storage::Access,
    systemd::Unit,
};

/// How far a health check goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Check {
    Quick,
    /// An API server also has to answer a read: a new one says 403 until its RBAC caches are full.
    Thorough,
}

macro_rules! queries {
    ($($(#[$doc:meta])* $variant:ident $visible:vis $method:ident($($name:ident: $given:ty),*) -> $answer:ty;)+) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Query { $($(#[$doc])* $variant($($given),*)),+ }

        #[derive(Clone, Serialize, Deserialize)]
        pub enum Answer { $($variant($answer)),+ }

        impl Observed {
            $($(#[$doc])* $visible fn $method(&self, $($name: impl Into<$given>),*) -> Result<$answer> {
                match self.answer(Query::$variant($($name.into()),*))? {
                    Answer::$variant(answer) => Ok(answer),
                    _ => Err(Error::new(Kind::Host, "a query got the answer to another")),
                }
            })+
        }
    };
}

queries! {
    Entry entry_at(path: PathBuf) -> Option<Entry>;
    Content content(path: PathBuf) -> Option<Vec<u8>>;
    Listing listing(folder: PathBuf) -> Vec<PathBuf>;
    Location location_of(path: PathBuf) -> Location;
    /// Whether two files of any size hold the same.
    AreSame pub are_same(first: String, second: String) -> bool;
    /// Of a file of any size.
    Digest pub digest(path: String) -> Option<Sha256>;
    Bundle pub bundle(source: Source) -> Manifest;
    /// Upstream's newest release of a minor version of Kubernetes.
    LatestPatch pub latest_patch(minor: u16, mirror: Option<Mirror>) -> Version;
    IsRoot pub is_root() -> bool;
    HasProgram pub has_program(name: String) -> bool;
    /// Whether `modprobe` finds it.
    HasModule pub has_module(name: String) -> bool;
    KubeletVersion pub kubelet_version() -> Option<Version>;
    Unit pub unit(name: String) -> Unit;
    Journal pub journal(unit: String, since: Timestamp) -> Vec<String>;
    Addresses pub addresses() -> Vec<IpAddr>;
    /// Asks the local network who has an address.
    Neighbour pub neighbour(address: IpAddr) -> Neighbour;
    /// Whether the backups there can be listed.
    Storage pub storage(access: Box<Access>) -> ();
    IsPortTaken pub is_port_taken(port: u16) -> bool;
    PortOwner pub port_owner(port: u16) -> Option<String>;
    Resolution pub resolve(endpoint: Endpoint) -> ();
    Connection pub reach(endpoint: Endpoint) -> ();
    /// The address that this machine sends from, to reach another.
    SourceAddress pub source_address(to: IpAddr) -> Option<IpAddr>;
    /// None if the machine at an address answers no echo.
    Echo pub echo(address: IpAddr) -> Option<network::Path>;
    /// Whether one DNS server knows a name.
    Lookup pub lookup(server: SocketAddr, name: String) -> ();
    /// kadm's routes, with their gateways.
    Routes pub routes() -> Vec<(ipnet::IpNet, IpAddr)>;
    /// By how many seconds this machine's clock is ahead of that of the server at a URL.
    ClockLead pub clock_lead(server: String) -> Option<i64>;
    /// firewalld's zone for the interface of an address, or of the default route. None if it is not active.
    Zone pub zone(address: Option<IpAddr>) -> Option<Zone>;
    HasRule pub has_rule(rule: Rule) -> bool;
    RuntimeVersion pub runtime_version() -> String;
    /// The runtime's driver, and whether it announces that to the kubelet.
    CgroupDriver pub cgroup_driver() -> Option<(CgroupDriver, bool)>;
    CniFolders pub cni_folders() -> Option<CniFolders>;
    SandboxImage pub sandbox_image() -> Option<String>;
    HasImage pub has_image(image: String) -> bool;
    /// The control plane's containers on this node, running or not, the newest first.
    Containers pub containers() -> Vec<Container>;
    Sandboxes pub sandboxes() -> Vec<Sandbox>;
    Exit pub exit(container: String) -> Exit;
    /// How a container of this name has ended, if one that was made after `since` has.
    ExitOf pub exit_of(name: String, since: Timestamp) -> Option<Exit>;
    Agent pub agent() -> agent::Status;
    /// Asks one process on this machine. The API's own view of a pod can be stale.
    Health pub health_at(component: Component, server: String, check: Check) -> ();
    /// Whether a change could be undone through the API server at a port of this machine.
    Usable pub usable(port: u16) -> ();
    /// Those of the API server at a URL.
    Metrics pub metrics(server: String) -> String;
    /// Those of a server that asks for no credentials.
    OpenMetrics pub open_metrics(server: String) -> String;
    /// A request without credentials.
    Anonymous pub anonymous(server: String, path: String) -> ();
    /// Whether the kubelet at an address serves a certificate for it from the cluster's CA.
    IsKubeletTrusted pub is_kubelet_trusted(address: SocketAddr) -> bool;
    /// Whether the API server at a URL has a certificate for this name from the CA that the kubelet trusts.
    Serves pub serves(server: String, name: String) -> ();
    Object pub object_as(client: Client, locator: Locator) -> Option<Value>;
    Objects objects(selection: Selection) -> Vec<Value>;
    /// What the server would make of an object that is applied.
    Rehearsal pub rehearse(client: Client, locator: Locator, object: Value) -> Value;
    /// Where an object of any kind lives, by the server's account.
    Discovered pub discover(locator: Locator) -> Locator;
    /// The end of the log of a pod in `kube-system`.
    PodLog pub pod_log(name: String, is_previous: bool) -> Vec<String>;
    /// Asks this node's member, those that its disk knows of, and those at `hints`.
    Quorum pub quorum(hints: Vec<String>) -> Quorum;
    ExternalEtcd pub external_etcd() -> Vec<External>;
    /// A new key for each name, as PEM. Within a command a name keeps its key.
    Keys pems(names: Vec<String>, algorithm: KeyAlgorithm) -> Vec<String>;
    /// Within a command a purpose keeps its bytes.
    Random pub random(purpose: String) -> [u8; 32];
}

impl Query {
    pub fn is_about_files(&self) -> bool {
        matches!(self, Self::Entry(_) | Self::Content(_) | Self::Listing(_) | Self::Location(_))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observed {
    pub now: Timestamp,
    /// How long the wait that asks has lasted.
    pub waited: Duration,
    /// Whether the processors have had no time to spare lately.
    pub is_starved: bool,
    answers: Vec<(Query, Result<Answer>)>,
    #[serde(skip)]
    missed: RefCell<Vec<Query>>,
}

fn unobserved() -> Error {
    Error::new(Kind::Host, "this has not been observed")
}

/// serde's message may quote the value, which could be a Secret's.
fn typed<T: DeserializeOwned>(object: Value) -> Result<T> {
    serde_json::from_value(object)
        .map_err(|_| Error::new(Kind::Cluster, "the API gave an object that is not of its kind"))
}

impl Observed {
    pub fn new(now: Timestamp, waited: Duration, is_starved: bool) -> Self {
        Self { now, waited, is_starved, ..Self::default() }
    }

    /// Takes over what an `earlier` observation has found out. What had failed is asked again.
    pub fn with_answers_of(self, mut earlier: Self) -> Self {
        earlier.answers.retain(|(_, answer)| answer.is_ok());
        Self { answers: earlier.answers, ..self }
    }

    fn answer(&self, query: Query) -> Result<Answer> {
        if let Some((_, answer)) = self.answers.iter().find(|(known, _)| *known == query) {
            return answer.clone();
        }
        if !self.missed.borrow().contains(&query) {
            self.missed.borrow_mut().push(query);
        }
        Err(unobserved())
    }

    /// What was looked up in vain since the last call. A result is void unless this is empty.
    pub fn take_missed(&mut self) -> Vec<Query> {
        self.missed.take()
    }

    /// Fails if something has been looked up in vain, so that costly work is not done for a result that is void.
    pub fn check_is_whole(&self) -> Result<()> {
        if self.missed.borrow().is_empty() { Ok(()) } else { Err(unobserved()) }
    }

    pub fn add(&mut self, query: Query, answer: Result<Answer>) {
        self.answers.push((query, answer));
    }

    pub fn get<T: DeserializeOwned>(&self, locator: &Locator) -> Result<Option<T>> {
        self.get_as(Client::Node, locator)
    }

    pub fn get_as<T: DeserializeOwned>(&self, client: Client, locator: &Locator) -> Result<Option<T>> {
        self.object_as(client, locator.clone())?.map(typed).transpose()
    }

    pub fn all<T: DeserializeOwned>(&self, selection: Selection) -> Result<Vec<T>> {
        self.objects(selection)?.into_iter().map(typed).collect()
    }

    /// Whether applying an object would change anything.
    pub fn differs(&self, client: Client, locator: &Locator, object: &Value) -> Result<bool> {
        let substance = |mut object: Value| {
            object["status"].take();
            ["managedFields", "resourceVersion", "generation"]
                .iter()
                .for_each(|key| drop(object["metadata"][key].take()));
            object
        };
        let Some(live) = self.get_as(client, locator)? else { return Ok(true) };
        Ok(substance(live) != substance(self.rehearse(client, locator.clone(), object.clone())?))
    }

    pub fn keys(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
        algorithm: KeyAlgorithm,
    ) -> Result<Vec<PrivateKey>> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let pems = if names.is_empty() { Vec::new() } else { self.pems(names, algorithm)? };
        pems.iter().map(|pem| Ok(PrivateKey::parse(pem)?)).collect()
    }

    pub fn key(&self, name: &str, algorithm: KeyAlgorithm) -> Result<PrivateKey> {
        Ok(PrivateKey::parse(&self.pems([name.to_owned()], algorithm)?.concat())?)
    }

    pub fn health(&self, pod: &Pod, check: Check) -> Result<()> {
        self.health_at(pod.component(), pod.health_server(), check)
    }

    /// The running container of a component's primary.
    pub fn primary(&self, component: Component) -> Result<Option<Container>> {
        let mut all = self.containers()?.into_iter();
        Ok(all.find(|it| it.component == component && it.hosting != Hosting::Standby && it.is_running()))
    }

    /// A deadline for the machine as it is now.
    pub fn stretched(&self, usual: Duration) -> Duration {
        if self.is_starved { usual * kadm_config::layout::STRETCH } else { usual }
    }

    /// Notes a missed query about files, and gives `empty` for it, so that one pass finds all that a phase reads.
    fn or_empty<T: Default>(&self, query: Query, answer: Result<T>) -> Result<T> {
        if self.missed.borrow().contains(&query) { Ok(T::default()) } else { answer }
    }
}

impl Disk for Observed {
    fn entry(&self, path: impl AsRef<Path>) -> Option<Entry> {
        self.entry_at(path.as_ref()).ok()?
    }

    fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        self.or_empty(Query::Content(path.as_ref().into()), self.content(path.as_ref()))
    }

    fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        self.or_empty(Query::Listing(folder.as_ref().into()), self.listing(folder.as_ref()))
    }

    fn location(&self, path: impl AsRef<Path>) -> Location {
        self.location_of(path.as_ref()).unwrap_or_default()
    }
}
