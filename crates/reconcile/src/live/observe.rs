//! Answers each query from the machine or the cluster.

use std::time::Duration;

use kadm_clients::{Probe, agent, connect, etcd, usable};
use kadm_cluster::{Api, Credentials, Trust};
use kadm_config::documents::KeyAlgorithm;
use kadm_host::{facts, firewalld, kernel, network, probes, process, routing, systemd};
use kadm_pki::PrivateKey;
use kadm_plan::{Answer, Check, Client, Disk, Error, Kind, Locator, Patch, Query, Result};
use serde_json::Value;

use super::context::{Live, blocking};

pub async fn observe(live: &Live, query: &Query) -> Result<Answer> {
    let (files, unreached) = (&live.files, |cause: network::Unreachable| Error::new(Kind::Cluster, cause));
    Ok(match query {
        Query::Entry(path) => Answer::Entry(files.entry(path)),
        Query::Content(path) => Answer::Content(files.read(path)?),
        Query::Listing(folder) => Answer::Listing(files.list(folder)?),
        Query::Location(path) => Answer::Location(files.location(path)),
        Query::AreSame(first, second) => Answer::AreSame(are_same(live, first, second)?),
        Query::Digest(path) => {
            let (files, path) = (files.clone(), path.clone());
            Answer::Digest(blocking(move || kadm_bundle::digest_of(&files, &path)).await?)
        }
        Query::Bundle(source) => {
            let (files, source) = (files.clone(), source.clone());
            Answer::Bundle(blocking(move || kadm_bundle::manifest(&files, &source)).await?)
        }
        Query::LatestPatch(minor, mirror) => {
            let (minor, mirror) = (*minor, mirror.clone());
            Answer::LatestPatch(blocking(move || kadm_bundle::latest_patch(minor, mirror.as_ref())).await?)
        }
        Query::IsRoot() => Answer::IsRoot(process::is_root()),
        Query::HasProgram(name) => Answer::HasProgram(process::find(name).is_some()),
        Query::HasModule(name) => Answer::HasModule(kernel::has_module(name).await),
        Query::KubeletVersion() => Answer::KubeletVersion(facts::kubelet_version().await),
        // Nothing runs on the files below another root.
        Query::Unit(_) if !files.is_live() => Answer::Unit(Default::default()),
        Query::Containers() if !files.is_live() || live.pretends_runtime() => Answer::Containers(Vec::new()),
        Query::Unit(name) => Answer::Unit(systemd::unit(name).await?),
        Query::Journal(unit, since) => Answer::Journal(systemd::journal(unit, *since).await),
        Query::Addresses() => Answer::Addresses(network::addresses()),
        Query::Neighbour(address) => Answer::Neighbour(kadm_host::vip::neighbour(*address).await?),
        Query::Storage(access) => Answer::Storage(kadm_backup::Storage::open(files, access)?.list().await.map(drop)?),
        Query::IsPortTaken(port) => Answer::IsPortTaken(network::is_port_taken(*port)),
        Query::PortOwner(port) => Answer::PortOwner(network::port_owner(*port)),
        Query::Resolution(endpoint) => {
            Answer::Resolution(network::resolve(endpoint).await.map(drop).map_err(unreached)?)
        }
        Query::Connection(endpoint) => Answer::Connection(network::reach(endpoint).await.map_err(unreached)?),
        &Query::SourceAddress(to) => Answer::SourceAddress(probes::source_address(to)),
        &Query::Echo(address) => Answer::Echo(blocking(move || Ok(probes::echo(address))).await?),
        Query::Lookup(server, name) => {
            let (server, name) = (*server, name.clone());
            Answer::Lookup(blocking(move || probes::lookup(server, &name)).await?)
        }
        Query::Routes() => Answer::Routes(routing::routes().await?.into_iter().collect()),
        Query::ClockLead(server) => {
            let theirs = anonymous(server)?.clock().await;
            Answer::ClockLead(theirs.map(|it| kadm_host::now().duration_since(it).as_secs()))
        }
        Query::OpenMetrics(server) => {
            Answer::OpenMetrics(String::from_utf8_lossy(&anonymous(server)?.bytes("/metrics").await?).into_owned())
        }
        Query::Zone(address) => {
            let interface = address.or(network::default_addresses().first().copied()).and_then(network::interface);
            Answer::Zone(if firewalld::is_active().await {
                Some(firewalld::zone(interface.as_deref()).await?)
            } else {
                None
            })
        }
        Query::HasRule(rule) => Answer::HasRule(routing::has_rule(*rule).await),
        Query::RuntimeVersion() => Answer::RuntimeVersion(live.runtime().version().await?),
        Query::CgroupDriver() => Answer::CgroupDriver(live.runtime().cgroup_driver().await),
        Query::CniFolders() => Answer::CniFolders(live.runtime().cni_folders().await),
        Query::SandboxImage() => Answer::SandboxImage(live.runtime().sandbox_image().await),
        Query::HasImage(image) => Answer::HasImage(live.runtime().has_image(image).await?),
        Query::Containers() => Answer::Containers(live.runtime().control_plane().await?),
        Query::Sandboxes() => Answer::Sandboxes(live.runtime().pods().await?),
        Query::Exit(container) => Answer::Exit(live.runtime().exit(container).await?),
        Query::ExitOf(name, since) => Answer::ExitOf(live.runtime().exit_of(name, *since).await?),
        Query::Agent() => Answer::Agent(agent::status().await?),
        Query::Health(component, server, check) => {
            let probe = Probe::at(files, *component, server)?;
            let outcome = if *check == Check::Quick { probe.quick().await } else { probe.thorough().await };
            outcome.map(Answer::Health)?
        }
        Query::Usable(port) => Answer::Usable(
            usable::api_server(files, &live.record()?.node().name, *port, false)
                .await
                .map_err(|fault| Error::new(Kind::Component, fault))?,
        ),
        Query::Metrics(server) => {
            let text = connect::at(files, kadm_config::layout::ADMIN_CONF, server)?.bytes("/metrics").await?;
            Answer::Metrics(String::from_utf8_lossy(&text).into_owned())
        }
        Query::Anonymous(server, path) => Answer::Anonymous(anonymous(server)?.bytes(path).await.map(drop)?),
        Query::IsKubeletTrusted(address) => {
            let ca = files.text_or_empty(live.record()?.cluster().pki("ca.crt"));
            let trust = Trust::Authority { pem: &ca, name: None };
            let kubelet = Api::new(&format!("https://{address}"), trust, &Credentials::default())?;
            // A refusal comes after the handshake.
            let answer = kubelet.with_deadline(Duration::from_secs(3)).bytes("/healthz").await;
            Answer::IsKubeletTrusted(answer.err().is_none_or(|error| error.code().is_some()))
        }
        Query::Serves(server, name) => Answer::Serves(connect::check_name(files, server, name).await?),
        Query::Object(client, locator) => Answer::Object(match live.reader(*client).await? {
            Some(api) => api.get(locator).await?,
            None => None,
        }),
        Query::Objects(all) => Answer::Objects(match live.reader(Client::Node).await? {
            Some(api) => api.list(all).await?,
            None => Vec::new(),
        }),
        Query::Rehearsal(client, locator, object) => Answer::Rehearsal(rehearse(live, *client, locator, object).await?),
        Query::Discovered(locator) => Answer::Discovered(match live.reader(Client::Node).await? {
            Some(api) => api.discover(locator.clone()).await?,
            None => locator.clone(),
        }),
        Query::PodLog(name, is_previous) => {
            let log = live
                .api(Client::Node)?
                .bytes(&format!("/api/v1/namespaces/kube-system/pods/{name}/log?tailLines=400&previous={is_previous}"))
                .await?;
            Answer::PodLog(String::from_utf8_lossy(&log).lines().map(str::to_owned).collect())
        }
        Query::Quorum(hints) => Answer::Quorum(etcd::quorum(files, &live.member()?.control_plane, hints).await?),
        Query::ExternalEtcd() => Answer::ExternalEtcd(etcd::external(files, &live.member()?.control_plane).await),
        Query::Keys(names, algorithm) => Answer::Keys(keys(live, names, *algorithm).await?),
        Query::Random(purpose) => {
            Answer::Random(*live.kept().random.entry(purpose.clone()).or_insert(kadm_host::random()?))
        }
    })
}

fn anonymous(server: &str) -> Result<Api> {
    Ok(Api::anonymous(server)?.with_deadline(Duration::from_secs(3)))
}

async fn rehearse(live: &Live, client: Client, locator: &Locator, object: &Value) -> Result<Value> {
    match live.reader(client).await? {
        Some(api) => Ok(api.rehearsing().patch(locator, Patch::Apply, object).await?),
        None => Ok(object.clone()),
    }
}

fn are_same(live: &Live, first: &str, second: &str) -> Result<bool> {
    let files = &live.files;
    let key = format!("{:?}", [first, second].map(|path| (path, files.changed(path))));
    let known = live.kept().programs.get(&key).copied();
    let is_same = known.map_or_else(|| files.are_same(first, second), Ok)?;
    Ok(*live.kept().programs.entry(key).or_insert(is_same))
}

/// The search for RSA primes is most of what a new PKI costs, so each key has a thread.
async fn keys(live: &Live, names: &[String], algorithm: KeyAlgorithm) -> Result<Vec<String>> {
    let key = async |name: &String| {
        let name = format!("{name} {algorithm:?}");
        if let Some(known) = live.kept().keys.get(&name) {
            return Ok(known.clone());
        }
        let new = blocking(move || Ok(PrivateKey::generate(algorithm)?)).await?;
        Ok(live.kept().keys.entry(name).or_insert(new.pem().into()).clone())
    };
    futures::future::try_join_all(names.iter().map(key)).await
}
