//! `plan`: what each node of an inventory would get. It reads the file and its add-ons, and nothing of this machine.

mod node;
mod process;
mod text;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kadm_config::{
    Documents, Facts, Host, Kind, Master, Runs, VersionRequest,
    inventory::{Inventory, Machine},
    patch::Patches,
};
use kadm_engine::{Error, Result};
use serde_json::json;

use self::node::NodePlan;
use crate::{inventory, session::Session, settings};

/// Stands in for an address that only the node itself will look up. Both are reserved, so no user's text has them.
fn stand_in(inventory: &Inventory) -> IpAddr {
    if inventory.is_ipv4() {
        Ipv4Addr::new(247, 255, 255, 254).into()
    } else {
        Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0xfffe).into()
    }
}

/// The model of one machine after another. The cluster's part is worked out once.
struct Planner<'a> {
    inventory: &'a Inventory,
    documents: Documents,
    facts: Facts,
    master: Master,
    first: &'a Machine,
}

fn address(inventory: &Inventory, machine: &Machine) -> IpAddr {
    if let Host::Address(address) = machine.internal_address { address } else { stand_in(inventory) }
}

impl<'a> Planner<'a> {
    fn new(session: &mut Session, inventory: &'a Inventory) -> Result<Self> {
        let input = settings::with_flags(inventory.input(), &session.args, &Kind::FOR_INIT)?;
        let mut documents = settings::load(session, &input, &Kind::FOR_INIT)?;
        let (first, version) = (inventory.first(), settings::fallback_version());
        if !matches!(documents.cluster.kubernetes_version, Some(VersionRequest::Exact(_))) {
            session.run.warn(format!(
                "no version is given, so this plan is for {version}; `init` takes the installed kubelet's"
            ));
        }
        let facts = Facts { kubelet_version: Some(version), ..Facts::default() };
        inventory.place(&mut documents, first, address(inventory, first));
        let (master, warnings) = documents.master(&facts, Patches::default())?;
        warnings.iter().for_each(|warning| session.run.warn(warning));
        Ok(Self { inventory, documents, facts, master, first })
    }

    fn plan(&mut self, machine: &'a Machine) -> Result<NodePlan<'a>> {
        let (address, master) = (address(self.inventory, machine), &mut self.master);
        self.inventory.place(&mut self.documents, machine, address);
        master.node = self.documents.node(Kind::Init, &self.facts, Patches::default())?;
        master.api.set_ip(address);
        master.runs = machine.runs().unwrap_or(Runs::Both);
        let mut plan = NodePlan::of(machine, master, machine.name == self.first.name)?;
        if let Host::Name(name) = &machine.internal_address {
            plan.replace_address(address, &format!("<{name}>"));
        }
        Ok(plan)
    }
}

pub fn run(session: &mut Session) -> Result<()> {
    let as_json = match session.args.text("output") {
        None | Some("text") => false,
        Some("json") => true,
        Some(other) => return Err(Error::input(format!("--output: {other:?} must be text or json"))),
    };
    let inventory = inventory::read(session, session.args.required("inventory")?)?;
    inventory::check_version(session, &inventory)?;
    let (only, addons) = (inventory::named(session, &inventory)?, inventory::addons(&inventory)?);
    let mut planner = Planner::new(session, &inventory)?;
    // What the masters' patches do to the add-ons is the same for every node.
    let kube_proxy = process::kube_proxy(&planner.master)?;
    kadm_addons::coredns::objects(&planner.master)?;
    planner.plan(inventory.first())?;

    let (version, order) = (planner.master.cluster.version.clone(), inventory.order(inventory.first()));
    let machines = only.map_or(&inventory.machines[..], |index| &inventory.machines[index..=index]);
    let mut plans = machines.iter().map(|machine| planner.plan(machine).map(|plan| plan.with(kube_proxy.clone())));
    let (console, addons) = (&session.console, addons.iter().map(ToString::to_string).collect::<Vec<_>>());
    if as_json {
        // One node is one line, and is printed before the next is worked out.
        let head = json!({"kubernetesVersion": version, "order": order, "addons": addons}).to_string();
        console.print(&format!("{},\"nodes\":[", &head[..head.len() - 1]));
        for (index, plan) in plans.enumerate() {
            let line = serde_json::to_string(&plan?).map_err(Error::input)?;
            console.print(&format!("{}\n{line}", if index == 0 { "" } else { "," }));
        }
        console.print("\n]}\n");
    } else if only.is_some() {
        plans.try_for_each(|plan| plan.map(|plan| console.print(&text::detail(&plan))))?;
    } else {
        let rows = plans.map(|plan| plan.map(|plan| text::row(&plan))).collect::<Result<_>>()?;
        console.print(&text::summary(&version, rows, &addons, &order));
    }
    Ok(())
}
