//! Tells the cluster that a worker is going. Its kubelet's identity may not delete the Node, so that stays.

use kadm_clients::connect;
use kadm_config::{DnsName, layout};
use kadm_discovery::rollout::drain;
use kadm_plan::{
    Locator, Observed, Plan, Result, Step,
    nodes::{self, Node},
    plan,
    pods::ApiPod,
};
use kadm_reconcile::Run;
use kadm_state::{departure, endpoints::EndpointList, record::Record};

use super::leave::{PEER_DEADLINE, service_lag};
use crate::Session;

pub struct Farewell {
    run: Run,
    node: Node,
    pods: Vec<ApiPod>,
}

fn own_objects(seen: &Observed, name: &DnsName) -> Result<Option<(Node, Vec<ApiPod>)>> {
    let (node, own) = (seen.get::<Node>(&Locator::node(name))?, seen.addresses()?);
    // Another machine may have taken the name.
    let node = node.filter(|it| nodes::internal_addresses(it).iter().any(|it| own.contains(it)));
    node.map(|node| Ok((drain::leaving(seen, &node)?, node))).transpose().map(|it| it.map(|(pods, node)| (node, pods)))
}

impl Farewell {
    /// Takes the pods out of their Services, while they still answer. None if no API server can be told.
    pub async fn begin(session: &Session, record: &Record) -> Option<Self> {
        let files = session.files();
        // The agent's proxy has stopped.
        let direct = EndpointList::load(files).unwrap_or_default().endpoints.into_iter();
        let direct = direct.map(|it| connect::at(files, layout::KUBELET_CONF, &format!("https://{it}")));
        let ask = |api: Result<kadm_cluster::Api>| {
            Box::pin(async move {
                let run = session.with_api(api?.with_deadline(PEER_DEADLINE));
                run.ask(|seen| own_objects(seen, &record.node().name)).await.map(|found| (run, found))
            })
        };
        let clients = direct.chain([connect::from_file(files, layout::KUBELET_CONF)]);
        let ((run, found), _) = futures::future::select_ok(clients.map(ask)).await.ok()?;
        let (node, pods) = found?;
        let deletions = Plan::from_iter(pods.iter().map(drain::locator).map(Step::NoObject));
        run.apply(plan![Step::optional(deletions), (!pods.is_empty()).then(service_lag)]).await.ok();
        Some(Self { run, node, pods })
    }

    /// Once no container runs, the pods can start elsewhere. It says whether the Node is marked.
    pub async fn end(self, have_pods_ended: bool) -> bool {
        let gone =
            Plan::from_iter(self.pods.iter().filter(|_| have_pods_ended).map(drain::locator).map(Step::NoDeadPod));
        self.run.apply(departure::mark_reset(&self.node, kadm_host::now()).then(Step::optional(gone))).await.is_ok()
    }
}
