//! This machine's entry in an inventory, and the way to the other machines.

use std::net::IpAddr;

use futures::{StreamExt, stream};
use kadm_cluster::Api;
use kadm_config::{
    DnsName, Endpoint, Host,
    inventory::{ADDRESS_ANNOTATION, Inventory, Machine, Role},
    layout,
};
use kadm_host::network;
use kadm_plan::{Error, Kind, Locator, Metadata, Result, nodes};

use super::file::{check_version, named, order_in_words, read};
use crate::Session;

const SIDE_BY_SIDE: usize = 32;
/// An inventory, and the machine in it that a command runs on.
pub struct Located {
    pub inventory: Inventory,
    index: usize,
    pub address: IpAddr,
}

async fn resolve(host: &Host) -> Vec<IpAddr> {
    match host {
        Host::Address(address) => vec![*address],
        Host::Name(_) => {
            let found = network::resolve(&Endpoint { host: host.clone(), port: None }).await.unwrap_or_default();
            found.iter().map(|it| it.ip()).collect()
        }
    }
}

/// Names are looked up only when no address that is written out is this machine's.
async fn find(inventory: &Inventory, own: &[IpAddr]) -> Result<usize> {
    let hosts = || {
        inventory
            .machines
            .iter()
            .enumerate()
            .flat_map(|(index, it)| [(index, &it.internal_address), (index, &it.address)])
    };
    let is_own = |host: &Host| matches!(host, Host::Address(address) if own.contains(address));
    let mut found: Vec<_> = hosts().filter(|(_, host)| is_own(host)).map(|(index, _)| index).collect();
    if found.is_empty() {
        let look_up = async |(index, host)| resolve(host).await.iter().any(|it| own.contains(it)).then_some(index);
        found = stream::iter(hosts()).map(look_up).buffered(SIDE_BY_SIDE).filter_map(async |it| it).collect().await;
    }
    found.dedup();
    let list = own.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match found[..] {
        [only] => Ok(only),
        _ => {
            let count = if found.is_empty() { "no node" } else { "more than one node" };
            let message = format!("{} has {count} with an address of this machine ({list})", inventory.file);
            Err(Error::input(message).remedy("name this machine's entry with --node"))
        }
    }
}

impl Located {
    pub async fn read(session: &Session) -> Result<Option<Self>> {
        if session.source.inventory.is_none() {
            return session
                .source
                .node
                .as_ref()
                .map_or(Ok(None), |_| Err(Error::input("--node is only for --inventory")));
        }
        let (inventory, own) = (read(session)?, network::addresses());
        let index = match named(session, &inventory)? {
            Some(index) => index,
            None => find(&inventory, &own).await?,
        };
        let Machine { name, internal_address, .. } = &inventory.machines[index];
        let mut addresses = resolve(internal_address).await;
        addresses.sort_by_key(|address| address.is_ipv4() != inventory.is_ipv4());
        let address = addresses.into_iter().find(|address| own.contains(address)).ok_or_else(|| {
            Error::input(format!("{name} is to be at {internal_address}, which leads to no address of this machine"))
                .remedy("give it an `internal_address` that the machine has, and that the other nodes can reach")
        })?;
        Ok(Some(Self { inventory, index, address }))
    }

    pub fn machine(&self) -> &Machine {
        &self.inventory.machines[self.index]
    }

    fn others(&self) -> impl Iterator<Item = &Machine> {
        self.inventory.machines.iter().filter(|other| other.name != self.machine().name)
    }

    pub(crate) fn check_is_first(&self, session: &Session) -> Result<()> {
        check_version(session, &self.inventory)?;
        if self.machine().has(Role::ControlPlane) {
            return Ok(());
        }
        Err(Error::input(format!(
            "{} is no control-plane node, and `init` is for the first of those",
            self.machine().name
        ))
        .details([order_in_words(&self.inventory.order(self.inventory.first()), 0)])
        .remedy("start the machines in that order"))
    }

    /// Refuses to found a second cluster beside one that these machines run.
    pub async fn check_none_is_up(&self, ignored: &[String]) -> Result<()> {
        let candidates = self.others().filter(|other| other.has(Role::ControlPlane));
        let ask = async |other: &Machine| {
            network::reach(&other.endpoint(layout::API_PORT)).await.ok().map(|()| other.name.to_string())
        };
        let up: Vec<_> =
            stream::iter(candidates).map(ask).buffered(SIDE_BY_SIDE).filter_map(async |it| it).collect().await;
        if up.is_empty() || kadm_preflight::is_ignored(ignored, "Inventory") {
            return Ok(());
        }
        Err(Error::new(
            Kind::Preflight,
            format!("[ERROR Inventory]: an API server answers already on {}", up.join(", ")),
        )
        .remedy("use `kadm join --inventory` here; `init` is only for the first control-plane node"))
    }

    /// Checks the ports of an external etcd, and with `api` those that this machine needs on the nodes that are up.
    pub async fn check_ports(&self, session: &Session, api: Option<&Api>, ignored: &[String]) -> Result<()> {
        let needs = self.machine().needs();
        let ports = |other: &Machine| {
            let needed = needs.iter().filter(|need| need.role.is_none_or(|role| other.has(role)));
            needed.map(|need| other.endpoint(need.port)).collect::<Vec<_>>()
        };
        let check = async |owner: String, endpoint: Endpoint| {
            Some(format!("{owner} at {endpoint}: {}", network::reach(&endpoint).await.err()?))
        };
        let check_node = async |other: &Machine| {
            let ports = ports(other);
            if ports.is_empty() || !is_up(api, &other.name).await {
                return Vec::new();
            }
            futures::future::join_all(ports.into_iter().map(|endpoint| check(other.name.to_string(), endpoint))).await
        };
        let mut faults = stream::iter(self.others()).map(check_node).buffered(SIDE_BY_SIDE).concat().await;
        let external = self.inventory.external_etcd().into_iter().filter(|_| self.machine().has(Role::ControlPlane));
        faults.extend(futures::future::join_all(external.map(|endpoint| check("etcd".into(), endpoint))).await);

        let faults: Vec<_> = faults.into_iter().flatten().collect();
        if faults.is_empty() || kadm_preflight::is_ignored(ignored, "Reachable") {
            faults.iter().for_each(|fault| session.run.warn(format!("[Reachable] {fault}")));
            return Ok(());
        }
        Err(Error::new(Kind::Preflight, "this machine cannot reach ports that it needs, and nothing was changed")
            .details(faults.iter().map(|fault| format!("[ERROR Reachable]: {fault}")))
            .remedy("open them; `kadm plan --inventory FILE --node NAME` lists all that a node needs"))
    }
}

async fn is_up(api: Option<&Api>, name: &DnsName) -> bool {
    let Some(api) = api else { return false };
    let node = api.get::<nodes::Node>(&Locator::node(name)).await.ok().flatten().unwrap_or_default();
    node.annotation(ADDRESS_ANNOTATION).is_some() && nodes::readiness(&node).is_some()
}
