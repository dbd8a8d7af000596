//! Creates the user's own manifests, and waits for the pods that must run before `init` is done.

use std::time::Duration;

use kadm_plan::{
    Client, Error, Locator, Metadata, Observed, Plan, Progress, Result, Selection, Step, Wait,
    pods::{self, ApiPod},
    section,
};
use kadm_state::{
    NodeSpec,
    assets::{Asset, RequiredPod},
};

/// A built-in group that lacks a kind will never have it.
const BUILT_IN_TIMEOUT: Duration = Duration::from_secs(5);

/// The step that applies an asset, unless the cluster has it as it is.
fn lacking(asset: &Asset, seen: &Observed) -> Result<Option<Step>> {
    let locator = seen.discover(Locator::of(&asset.object))?;
    Ok(seen.differs(Client::Node, &locator, &asset.object)?.then(|| Step::Object(locator, asset.object.clone())))
}

/// A repaired manifest must take effect, so these are applied even on a finished node.
pub fn create(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let timeout = spec.node().timeouts.api_call.0;
    let differing: Vec<_> = spec.assets.iter().filter(|asset| !matches!(lacking(asset, seen), Ok(None))).collect();
    let shown = section("The inventory's add-ons", "", differing.iter().map(ToString::to_string));
    let create = |asset: &Asset| {
        let asset = asset.clone();
        Wait::new(asset.to_string(), 2 * timeout, move |seen| {
            let (error, limit) = match seen.discover(Locator::of(&asset.object)) {
                // An operator may take a while to define its own kinds.
                Err(error) => (error, if asset.is_built_in() { BUILT_IN_TIMEOUT } else { timeout }),
                Ok(locator) => match seen.rehearse(Client::Node, locator.clone(), asset.object.clone()) {
                    Ok(_) => return Ok(Progress::Finish(Step::Object(locator, asset.object.clone()).into())),
                    // A new namespace gets its default account a moment after it is made.
                    Err(error) if error.0.message.contains("serviceaccount \"default\" not found") => (error, timeout),
                    Err(error) => (error, Duration::ZERO),
                },
            };
            if seen.waited < limit {
                return Ok(Progress::Pending(error.0.message));
            }
            Err(Error::input(asset.problem(error.0.message))
                .remedy("repair the manifest, then run the same command again"))
        })
        .acting()
    };
    Ok(Plan::from(Step::Shown(shown)).then(differing.into_iter().map(create).collect::<Plan>()))
}

pub fn required_pods(spec: &NodeSpec, _: &Observed) -> Result<Plan> {
    let wait = |RequiredPod { namespace, name }: &RequiredPod| {
        let (all, own) = (Selection::of::<ApiPod>().within(namespace.as_str()), name.to_string());
        let listed = all.clone();
        let is_ready = move |seen: &Observed| {
            let matches = |pod: &&ApiPod| {
                pod.name().strip_prefix(&own).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            };
            Ok(Progress::unless(pods::least_trouble(
                seen.all(listed.clone())?.iter().filter(matches),
                "there is no such pod",
            )))
        };
        Wait::new(format!("pod {namespace}/{name}"), spec.limit(), is_ready).watching(all)
    };
    Ok(spec.required_pods.iter().map(wait).collect())
}
