//! A change to workloads. Their controllers take one master at a time, and each master's agent hands over.

use std::time::Duration;

use kadm_cluster::{Locator, nodes};
use kadm_config::layout::SELF_HOSTED_LABEL;
use kadm_engine::{
    Result, Step,
    cause::Lookout,
    rollout::{self, Extent},
};
use kadm_host::cri::{Origin, Runtime};
use serde_json::Value;

use super::{Move, Mover, local, primary};
use crate::workloads;

pub async fn carry_out(mover: &Mover<'_>, moves: &[Move]) -> Result<()> {
    let (Mover { run, api, master, limit }, since) = (mover, kadm_host::now());
    let (rolled, restarted): (Vec<_>, Vec<_>) = moves.iter().partition(|it| it.before != it.wanted);
    for it in rolled.iter().filter(|it| it.live != it.wanted) {
        run.apply_to(api, rollout::replace(&workloads::locator(it.component()), "/spec/template", it.wanted.json()))
            .await?;
    }
    for it in &restarted {
        replace_own_pod(mover, it).await?;
    }
    let pods: Vec<_> = moves.iter().map(|it| it.wanted.clone()).collect();
    // A broken pod that is being replaced may crash once more meanwhile, so only a first change is judged here.
    let is_first = moves.iter().all(|it| it.is_forward);
    let mut lookout = Lookout::new(&master.node, since, Origin::SelfHosted, if is_first { &pods } else { &[] });
    for it in &rolled {
        let masters = api.list::<Value>(&nodes::labelled(SELF_HOSTED_LABEL)).await?.len();
        let (locator, limit) =
            (workloads::locator(it.component()), *limit * u32::try_from(masters.max(1)).unwrap_or(1));
        lookout.during(rollout::wait(run, api, &locator, Extent::EveryPod, limit)).await?;
    }
    for it in &restarted {
        local::wait_for_new(mover, &it.wanted, since, &mut lookout).await?;
    }
    Ok(())
}

async fn replace_own_pod(Mover { run, api, master, .. }: &Mover<'_>, it: &Move) -> Result<()> {
    let quick = (*api).clone().with_patience(Duration::ZERO);
    match workloads::pods_on(&quick, it.component(), &master.node.name).await {
        Ok(pods) => {
            let names = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
            let plan: kadm_engine::Plan = names.map(|name| Step::NoObject(Locator::system("Pod", name))).collect();
            run.apply_to(api, plan).await.map(drop)
        }
        // With the API down there is no request to lose, and the kubelet starts the container again.
        Err(_) => match primary(master, it.component()).await?.filter(|_| !run.dry_run) {
            Some(container) => {
                Ok(Runtime::at(&master.node.cri_socket).stop(&container, Duration::from_secs(10)).await?)
            }
            None => Ok(()),
        },
    }
}
