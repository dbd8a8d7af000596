//! Moves the add-ons that are running to another configuration, or to other images.

use std::time::Duration;

use kadm_cluster::{Api, Locator};
use kadm_components::merge::{Edit, RESTARTED, merge};
use kadm_engine::{
    Plan, Result, Run, Step,
    rollout::{self, Extent},
};
use serde_json::Value;

/// What is to become of the part of one object that a configuration decides.
#[derive(Clone)]
pub struct Move {
    pub locator: Locator,
    pointer: &'static str,
    /// Null for an object that is to be made, and then `wanted` is all of it.
    pub live: Value,
    pub wanted: Value,
    pub edits: Vec<Edit>,
    /// A workload that has no ready pod, as CoreDNS without a pod network, cannot show that a change works.
    is_running: bool,
}

impl Move {
    pub fn is_needed(&self) -> bool {
        self.live != self.wanted
    }

    fn changes_config_map(&self) -> bool {
        self.is_needed() && (self.pointer == "/data" || self.wanted["kind"] == "ConfigMap")
    }
}

fn part(object: &Value) -> Option<&'static str> {
    match object["kind"].as_str()? {
        "ConfigMap" => Some("/data"),
        "DaemonSet" | "Deployment" => Some("/spec/template"),
        _ => None,
    }
}

/// The moves from one add-on's objects `old` to `new`. One that the operator has deleted stays so.
pub async fn survey(api: &Api, old: &[Value], new: &[Value]) -> Result<Vec<Move>> {
    let mut moves: Vec<Move> = Vec::new();
    for object in new {
        let locator = Locator::of(object);
        let before = old.iter().find(|other| Locator::of(other) == locator);
        let (live, pointer) = match (api.get::<Value>(&locator.path()).await?, part(object)) {
            (None, _) if before.is_none() => {
                let (live, wanted) = (Value::Null, object.clone());
                moves.push(Move { locator, pointer: "", live, wanted, edits: Vec::new(), is_running: false });
                continue;
            }
            (Some(live), Some(pointer)) => (live, pointer),
            _ => continue,
        };
        let [had, has, wants] = [before.unwrap_or(object), &live, object].map(|it| it["spec"]["replicas"].clone());
        let scaled = (had != wants && !has.is_null() && !wants.is_null()).then(|| Move {
            locator: locator.clone(),
            pointer: "/spec/replicas",
            live: has,
            wanted: wants,
            edits: Vec::new(),
            is_running: false,
        });
        let [before, found, after] =
            [before.unwrap_or(object), &live, object].map(|it| it.pointer(pointer).unwrap_or(&Value::Null));
        let mut merged = merge(before, found, after);
        // A program reads its ConfigMap, which comes first in the list, only when it starts.
        if pointer == "/spec/template" && moves.iter().any(Move::changes_config_map) {
            merged.wanted["metadata"]["annotations"][RESTARTED] = kadm_host::now().to_string().into();
        }
        let is_running = has_ready_pod(&live);
        moves.push(Move {
            locator,
            pointer,
            live: merged.live,
            wanted: merged.wanted,
            edits: merged.edits,
            is_running,
        });
        moves.extend(scaled);
    }
    Ok(moves)
}

fn has_ready_pod(workload: &Value) -> bool {
    ["numberReady", "readyReplicas"].iter().any(|field| workload["status"][field].as_u64() > Some(0))
}

/// The move that gives an add-on's workload the image that it has in `objects`, and leaves all else.
pub async fn survey_image(api: &Api, objects: &[Value]) -> Result<Vec<Move>> {
    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    let mut moves = Vec::new();
    for (locator, wanted) in
        objects.iter().filter_map(|object| Some((Locator::of(object), object.pointer(IMAGE)?.clone())))
    {
        if let Some(workload) = api.get::<Value>(&locator.path()).await? {
            let (live, is_running) = (workload.pointer(IMAGE).cloned().unwrap_or_default(), has_ready_pod(&workload));
            moves.push(Move { locator, pointer: IMAGE, live, wanted, edits: Vec::new(), is_running });
        }
    }
    Ok(moves)
}

/// Carries the moves out, and takes them back if a new pod fails.
pub async fn carry_out(run: &Run, api: &Api, moves: &[Move], limit: Duration) -> Result<()> {
    let needed = || moves.iter().filter(|it| it.is_needed());
    let step = |it: &Move| match it.live {
        Value::Null => Step::Object(it.locator.clone(), it.wanted.clone()),
        _ => rollout::replace(&it.locator, it.pointer, &it.wanted),
    };
    run.apply_to(api, needed().map(step).collect::<Plan>()).await?;
    for it in needed().filter(|it| it.is_running) {
        if let Err(error) = rollout::wait(run, api, &it.locator, Extent::FirstPod, limit).await {
            let back =
                needed().filter(|it| !it.live.is_null()).map(|it| rollout::replace(&it.locator, it.pointer, &it.live));
            run.apply_to(api, back.collect::<Plan>()).await?;
            return Err(error.details(["the add-ons were rolled back"]));
        }
    }
    Ok(())
}
