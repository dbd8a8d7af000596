//! Follows a DaemonSet or a Deployment of `kube-system` through a change, on whichever node its pods run.

use std::time::Duration;

use jiff::Timestamp;
use kadm_cluster::{Api, Locator, Patch, pods};
use serde_json::{Value, json};

use crate::{Error, Kind, Progress, Result, Run, Step, cause};

const PAUSE: Duration = Duration::from_millis(400);
/// A pod that has no readiness probe is called ready the moment it starts.
const TRIAL: Duration = Duration::from_secs(4);
const HOPELESS: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"];

/// How far a rollout must get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    EveryPod,
    /// For a workload that has pods on workers too, any of which may be down.
    FirstPod,
}

/// Replaces one part of an object, such as `/spec/template`, keys that are gone included.
pub fn replace(locator: &Locator, pointer: &str, value: &Value) -> Step {
    Step::Patched(locator.clone(), Patch::Json, json!([{"op": "replace", "path": pointer, "value": value}]))
}

fn is_complete(workload: &Value) -> bool {
    let (status, count) = (&workload["status"], |value: &Value| value.as_u64().unwrap_or(0));
    let (wanted, others) = match workload["kind"].as_str() {
        Some("DaemonSet") => {
            (&status["desiredNumberScheduled"], ["updatedNumberScheduled", "numberReady", "currentNumberScheduled"])
        }
        _ => (&workload["spec"]["replicas"], ["updatedReplicas", "readyReplicas", "replicas"]),
    };
    count(&status["observedGeneration"]) >= count(&workload["metadata"]["generation"])
        && others.iter().all(|field| count(&status[field]) == count(wanted))
}

/// Whether a pod was made from the template as it is now. An old one that is broken must not stop its own repair.
fn is_current(pod: &Value, template: &Value) -> bool {
    let (own, wanted) = (&pod["spec"]["containers"][0], &template["spec"]["containers"][0]);
    let annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
    ["image", "command", "args", "env"].iter().all(|field| own[field] == wanted[field])
        && annotations.into_iter().all(|(key, value)| pod["metadata"]["annotations"][key] == *value)
        && pod["metadata"]["deletionTimestamp"].is_null()
}

async fn failure(api: &Api, pod: &Value) -> Option<Error> {
    let (name, node) = (pod["metadata"]["name"].as_str()?, pod["spec"]["nodeName"].as_str()?);
    let status = &pod["status"]["containerStatuses"][0];
    let waiting = &status["state"]["waiting"];
    let is_passing =
        cause::is_passing(&[waiting["message"].to_string()]) && waiting["reason"] == "CreateContainerConfigError";
    if HOPELESS.contains(&waiting["reason"].as_str().unwrap_or_default()) && !is_passing {
        let message = format!("{name} cannot start on {node} ({})", status["image"].as_str().unwrap_or_default());
        return Some(
            Error::new(Kind::Component, message).details(waiting["message"].as_str()).remedy(cause::PULL_REMEDY),
        );
    }
    let has_ended = status["state"]["terminated"].is_object();
    let exit = &status[if has_ended { "state" } else { "lastState" }]["terminated"];
    let code =
        exit["exitCode"].as_i64().filter(|_| status["ready"] != true || status["restartCount"].as_u64() > Some(1))?;
    let path = format!("{}/log?tailLines=400&previous={}", Locator::system("Pod", name).path(), !has_ended);
    let log = String::from_utf8_lossy(&api.bytes(&path).await.unwrap_or_default())
        .lines()
        .map(str::to_owned)
        .collect::<Vec<_>>();
    let lines = cause::telling_lines(&log);
    let is_sure = (!lines.is_empty() && !cause::is_passing(&lines)) || status["restartCount"].as_u64() > Some(2);
    is_sure.then(|| Error::new(Kind::Component, format!("{name} exited with status {code} on {node}")).details(lines))
}

/// Waits for the rollout, and ends early when a new pod has failed for good.
pub async fn wait(run: &Run, api: &Api, locator: &Locator, extent: Extent, limit: Duration) -> Result<()> {
    let look = async || {
        let workload = api.get::<Value>(&locator.path()).await?.unwrap_or_default();
        let app = workload["spec"]["selector"]["matchLabels"]["k8s-app"].as_str().unwrap_or_default();
        let mut found = api.list::<Value>(&pods::labelled(&format!("k8s-app={app}"))).await?;
        found.retain(|pod| !pods::is_mirror(pod) && is_current(pod, &workload["spec"]["template"]));
        kadm_cluster::Result::Ok((workload, found))
    };
    run.wait(&format!("the rollout of {locator}"), limit, async || {
        tokio::time::sleep(PAUSE).await;
        let (workload, current) = match look().await {
            Ok(seen) => seen,
            Err(error) => return Ok(Progress::Pending(error.to_string())),
        };
        let has_lasted = |pod: &Value| {
            let started = pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"].as_str();
            let started = started.and_then(|time| time.parse::<Timestamp>().ok());
            pods::trouble(pod).is_none() && started.is_some_and(|time| time + TRIAL < kadm_host::now())
        };
        let is_done = match extent {
            Extent::EveryPod => is_complete(&workload),
            Extent::FirstPod => current.iter().any(has_lasted),
        };
        if is_done {
            return Ok(Progress::Done);
        }
        for pod in &current {
            if let Some(error) = failure(api, pod).await {
                return Err(error);
            }
        }
        Ok(Progress::Pending(current.iter().find_map(pods::trouble).unwrap_or("old pods are still running".into())))
    })
    .await
}
