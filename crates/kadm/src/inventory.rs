//! `--inventory`: the file, this machine's entry in it, and the way to the other machines.

use std::{net::IpAddr, path::Path};

use futures::{StreamExt, stream};
use kadm_addons::assets::{self, Asset};
use kadm_cluster::{Api, Locator, nodes};
use kadm_config::{
    DnsName, Endpoint, Host,
    inventory::{ADDRESS_ANNOTATION, Action, Inventory, Machine, Role, Stage},
    layout,
};
use kadm_engine::{Error, Kind, Result};
use kadm_host::{Files, network};
use serde_json::Value;

use crate::session::Session;

const SIDE_BY_SIDE: usize = 32;
/// The flags for what an inventory says itself.
const CONFLICTING: &str = "apiserver-advertise-address apiserver-bind-port apiserver-cert-extra-sans cert-dir config \
                           control-plane node-name pod-network-cidr service-cidr service-dns-domain";

/// An inventory, and the machine in it that a command runs on.
pub struct Located {
    pub inventory: Inventory,
    index: usize,
    pub address: IpAddr,
}

pub fn read(session: &Session, path: &str) -> Result<Inventory> {
    let args = &session.args;
    if let Some(flag) = CONFLICTING.split(' ').find(|flag| !args.list(flag).is_empty() || args.switch(flag).is_some()) {
        return Err(Error::input(format!("--{flag} and --inventory exclude each other"))
            .remedy("put the setting in the inventory"));
    }
    let inventory = Inventory::parse(path, &Files::default().read_input(path)?)?;
    inventory.warnings.iter().for_each(|warning| session.run.warn(warning));
    Ok(inventory)
}

/// For the commands that choose a cluster's version.
pub fn check_version(session: &Session, inventory: &Inventory) -> Result<()> {
    let problem = inventory.unknown_version.clone().filter(|_| session.args.text("kubernetes-version").is_none());
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

/// The position of the machine that `--node` names, by its name or by an address.
pub fn named(session: &Session, inventory: &Inventory) -> Result<Option<usize>> {
    let Some(host) = session.args.parsed::<Host>("node")? else { return Ok(None) };
    let by_name = inventory.machines.iter().position(|it| it.name.as_str() == host.to_string());
    let found =
        by_name.or_else(|| inventory.machines.iter().position(|it| it.address == host || it.internal_address == host));
    found.map(Some).ok_or_else(|| {
        Error::input(format!("{} has no node {host}", inventory.file)).remedy("`kadm plan --inventory` lists the names")
    })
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
        let Some(path) = session.args.text("inventory") else {
            return session.args.text("node").map_or(Ok(None), |_| Err(Error::input("--node is only for --inventory")));
        };
        let (inventory, own) = (read(session, path)?, network::addresses());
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

    /// Refuses to found a second cluster beside one that these machines run.
    pub async fn check_none_is_up(&self) -> Result<()> {
        let masters = self.others().filter(|other| other.has(Role::ControlPlane));
        let ask = async |other: &Machine| {
            network::reach(&other.endpoint(layout::API_PORT)).await.ok().map(|()| other.name.to_string())
        };
        let up: Vec<_> =
            stream::iter(masters).map(ask).buffered(SIDE_BY_SIDE).filter_map(async |it| it).collect().await;
        if up.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            Kind::Preflight,
            format!("[ERROR Inventory]: an API server answers already on {}", up.join(", ")),
        )
        .remedy("use `kadm join --inventory` here; `init` is only for the first master"))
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
    let node = api.get::<Value>(&Locator::node(name).path()).await.ok().flatten().unwrap_or_default();
    node["metadata"]["annotations"][ADDRESS_ANNOTATION].is_string()
        && matches!(nodes::ready_status(&node), Some("True" | "False"))
}

/// The inventory's manifests. As in RKE, one that names no namespace goes to `kube-system`.
pub fn addons(inventory: &Inventory) -> Result<Vec<Asset>> {
    let own =
        inventory.addons.iter().map(|text| Ok((format!("{}: addons", inventory.file), text.clone().into_bytes())));
    let included = inventory.addon_files.iter().map(|path| {
        let path = Path::new(&inventory.file).with_file_name(path);
        Ok((path.display().to_string(), Files::default().read_input(&path)?))
    });
    let mut addons = assets::parse(own.chain(included).collect::<Result<_>>()?)?;
    addons.iter_mut().for_each(|addon| addon.default_to("kube-system"));
    Ok(addons)
}

/// The stages in words, from the one at `start` on.
pub fn order_in_words(stages: &[Stage<'_>], start: usize) -> String {
    const SHOWN: usize = 8;
    let line = |(number, Stage { action, nodes }): (usize, &Stage<'_>)| {
        let more = (nodes.len() > SHOWN).then(|| format!("{} more", nodes.len() - SHOWN));
        let names: Vec<_> = nodes.iter().take(SHOWN).map(ToString::to_string).chain(more).collect();
        let command = match action {
            Action::Init => "kadm init --inventory FILE",
            Action::JoinWithKeys => "kadm join --inventory FILE --token MASTER-STRING",
            Action::Apply => "kadm apply --inventory FILE --yes",
            Action::Join => "kadm join --inventory FILE --token STRING",
        };
        format!("  {number}. On {}: {command}\n", names.join(", "))
    };
    let mut text: String = (1..).zip(stages).skip(start).map(line).collect();
    for (action, meaning) in [
        (Action::JoinWithKeys, "MASTER-STRING comes from `kadm token create --control-plane --print-join-command`."),
        (Action::Join, "STRING comes from `kadm token create --print-join-command`."),
        (Action::Apply, "The first master runs an etcd member, for the others to join, until that `apply`."),
    ] {
        text.extend(stages.iter().any(|stage| stage.action == action).then(|| format!("{meaning}\n")));
    }
    text
}
