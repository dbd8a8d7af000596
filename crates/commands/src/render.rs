//! `render`: a first control-plane node as files, for `init --assets` to boot from.
//!
//! A rendered folder has the node's files under `root/` and the three workloads under `workloads/`. Any other manifest
//! in it is the user's.

use std::path::Path;

use kadm_components::workload::workload;
use kadm_config::{Component, ControlPlane, Kind, yaml};
use kadm_host::Files;
use kadm_plan::{Mode, Plan, Result, Step};
use kadm_reconcile::Live;
use kadm_state::{NodeSpec, Origin, Phase, keystore, record::ControlPlaneRecord};
use serde_json::Value;

use crate::{Session, settings::VersionNeed};

pub(crate) const ROOT: &str = "root";
pub(crate) const WORKLOADS: &str = "workloads";

/// Each workload that the configuration gives, with its path in the folder.
pub(crate) fn workloads(root: &Files, control_plane: &ControlPlane) -> Result<Vec<(Component, String, Value)>> {
    let render = |component: Component| {
        let pod = kadm_components::static_pod(control_plane, component, &keystore::situation(root, control_plane))?;
        Ok((component, format!("{WORKLOADS}/{}.yaml", component.workload_name()), workload(&pod, 1)))
    };
    Component::CONTROL_PLANE.into_iter().filter(|_| control_plane.cluster.kadm.self_host).map(render).collect()
}

pub async fn run(session: &mut Session, out: &Path) -> Result<()> {
    let documents = session.documents(None, &Kind::FOR_INIT)?;
    let mut control_plane = session.described(&documents, None, VersionNeed::Exact).await?;
    // The proxy of the machine that renders is no business of the node's.
    control_plane.node.surroundings.proxy_environment.clear();
    let [outer, inner] = [out.into(), out.join(ROOT)].map(|root| session.run.on(Live::new(Files::under(root))));
    let record = ControlPlaneRecord {
        tokens: documents.init.bootstrap_tokens,
        skipped: documents.init.skip_phases,
        ..ControlPlaneRecord::of(control_plane.clone())
    };
    let phases = [Phase::Record, Phase::Certificates, Phase::Kubeconfigs, Phase::Etcd, Phase::Manifests];
    inner.enter("render");
    inner.reconcile(&NodeSpec::new(record.into_record(false), Origin::New, phases)).await?;
    let files = workloads(&inner.machine.files, &control_plane)?
        .into_iter()
        .map(|(_, path, it)| Step::file(path, yaml::write(&it), Mode::Private));
    outer.apply(files.collect::<Plan>()).await.map(drop)
}
