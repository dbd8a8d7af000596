//! Makes the agent's stored files again when one is damaged or deleted, before a reboot needs it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use kadm_config::{Component, layout};
use kadm_engine::{
    Plan, Result, Run, Step,
    known_good::KnownGood,
    masters::{self, MasterList},
    record::{self, Record},
    stored,
};
use kadm_host::{CommandLock, Files};
use serde_json::Value;

use crate::install;

const INTERVAL: Duration = Duration::from_secs(2);

/// What was last seen whole, for the files that have no twin, or have lost it too.
#[derive(Default)]
struct Memory {
    record: Option<Record>,
    masters: Option<MasterList>,
    specs: BTreeMap<Component, KnownGood>,
    machine: Option<Vec<u8>>,
    source: Option<PathBuf>,
}

fn watched() -> Vec<String> {
    let single = [
        layout::AGENT_CONF,
        layout::AGENT_SOURCE,
        layout::AGENT_UNIT_FILE,
        layout::AGENT_BINARY,
        layout::MACHINE_CHANGES,
    ];
    let named = single.into_iter().chain(record::PATHS).chain(masters::PATHS).map(str::to_owned);
    named.chain([install::spare()]).chain(Component::CONTROL_PLANE.into_iter().flat_map(KnownGood::paths)).collect()
}

impl Memory {
    /// The files as they should be. Those that are so already cost nothing to apply.
    fn plan(&mut self, files: &Files) -> Plan {
        let mut plan = Plan::default();
        let is_whole = |path: &str| matches!(stored::load::<Value>(files, path), Ok(Some(_)));
        self.record = Record::load(files).ok().flatten().or(self.record.take());
        // The record of kadm 0.2 has the tokens' secrets in it.
        let has_secrets = record::PATHS.iter().any(|path| Record::keeps_token_secrets(files, path));
        if has_secrets || !record::PATHS.iter().all(|path| is_whole(path)) {
            plan.0.extend(self.record.iter().flat_map(|record| record.plan().0));
        }
        self.masters = MasterList::load(files).ok().filter(|list| !list.masters.is_empty()).or(self.masters.take());
        if !masters::PATHS.iter().all(|path| is_whole(path)) {
            plan.0.extend(self.masters.iter().flat_map(|list| list.plan().0));
        }
        for component in Component::CONTROL_PLANE {
            self.specs.extend(KnownGood::load(files, component).ok().flatten().map(|good| (component, good)));
            // A static pod is there without any.
            let is_needed = KnownGood::exists(files, component) || !files.exists(component.manifest_path());
            if is_needed && !KnownGood::paths(component).iter().all(|path| is_whole(path)) {
                plan.0.extend(self.specs.get(&component).into_iter().flat_map(|good| good.plan(files).0));
            }
        }
        match (is_whole(layout::MACHINE_CHANGES), &self.machine) {
            (true, _) => self.machine = files.read(layout::MACHINE_CHANGES).ok().flatten(),
            (false, Some(content)) => drop(plan.secret(layout::MACHINE_CHANGES, content.clone())),
            (false, None) => {}
        }
        self.source = files.link_target(layout::AGENT_SOURCE).or(self.source.take());
        let link =
            |target: &PathBuf| Step::Link { path: layout::AGENT_SOURCE.into(), target: target.display().to_string() };
        plan.0.extend(self.source.as_ref().map(link));
        plan
    }
}

pub async fn keep(run: &Run) -> Result<()> {
    let (paths, mut memory, mut seen) = (watched(), Memory::default(), Vec::new());
    loop {
        let now: Vec<_> = paths.iter().map(|path| (run.files.exists(path), run.files.changed(path))).collect();
        if now != seen {
            let mut plan = memory.plan(&run.files);
            // A command may be between two files that belong together.
            if !CommandLock::is_held() {
                let master = memory.record.as_ref().and_then(Record::master).map(|record| &record.master);
                plan.0.extend(install::repairs(run, master).await?.0);
                if run.apply(plan).await? {
                    tracing::warn!("files of kadm's were damaged or missing, and were made again");
                }
                seen = now;
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
