//! What an inventory says, whichever machine reads it.

use std::path::Path;

use kadm_config::inventory::{Action, Inventory, Stage};
use kadm_host::Files;
use kadm_plan::{Disk, Error, Result};
use kadm_state::assets::{self, Asset};

use crate::{Session, settings::flags::Setting};

pub fn read(session: &Session) -> Result<Inventory> {
    use Setting::*;
    let (source, path) =
        (&session.source, session.source.inventory.as_deref().ok_or_else(|| Error::input("--inventory is required"))?);
    let own = [
        ApiserverAdvertiseAddress,
        ApiserverBindPort,
        ApiserverCertExtraSans,
        CertDir,
        NodeName,
        PodNetworkCidr,
        ServiceCidr,
        ServiceDnsDomain,
    ];
    if let Some(flag) =
        own.into_iter().find(|it| source.has(*it)).map(|it| it.flag().name).or(source.config.as_ref().map(|_| "config"))
    {
        return Err(excludes(flag));
    }
    let inventory = Inventory::parse(path, &Files::default().read_input(path)?)?;
    inventory.warnings.iter().for_each(|warning| session.run.warn(warning));
    Ok(inventory)
}

/// The refusal of a flag for what an inventory says itself.
pub fn excludes(flag: &str) -> Error {
    Error::input(format!("--{flag} and --inventory exclude each other")).remedy("put the setting in the inventory")
}

/// For the commands that choose a cluster's version.
pub fn check_version(session: &Session, inventory: &Inventory) -> Result<()> {
    let problem = inventory.unknown_version.clone().filter(|_| !session.source.has(Setting::KubernetesVersion));
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

/// The position of the machine that `--node` names, by its name or by an address.
pub fn named(session: &Session, inventory: &Inventory) -> Result<Option<usize>> {
    let Some(host) = session.source.node.clone() else { return Ok(None) };
    let by_name = inventory.machines.iter().position(|it| it.name.as_str() == host.to_string());
    let found =
        by_name.or_else(|| inventory.machines.iter().position(|it| it.address == host || it.internal_address == host));
    found.map(Some).ok_or_else(|| {
        Error::input(format!("{} has no node {host}", inventory.file)).remedy("`kadm plan --inventory` lists the names")
    })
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
        (
            Action::Apply,
            "The first control-plane node runs an etcd member, for the others to join, until that `apply`.",
        ),
    ] {
        text.extend(stages.iter().any(|stage| stage.action == action).then(|| format!("{meaning}\n")));
    }
    text
}
