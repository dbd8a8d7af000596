//! The one list of phases, in the order in which they run for every command and for the agent.

use kadm_addons as addons;
use kadm_certs as certs;
use kadm_discovery as discovery;
use kadm_etcd as etcd;
use kadm_manifests as manifests;
use kadm_plan::{Observed, Plan, Result};
use kadm_preflight as preflight;
use kadm_selfhost as selfhost;
use kadm_state::{
    NodeSpec,
    Phase::{self, *},
    backups, started,
};

use crate::{address, record, sequences, swap};

/// How a row is tried before anything is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It is previewed first, since the checks may need its files.
    Files,
    /// It only refuses and warns, so it runs in the preview alone.
    Check,
    Node,
    /// It needs the API, so it is previewed only on a node that works.
    Cluster,
}

pub struct Row {
    /// It runs if the spec selects any of these.
    pub phases: &'static [Phase],
    pub stage: Stage,
    /// Whether its progress is reported under its own phase. If not, it goes with the row before it.
    pub is_reported: bool,
    /// Whether its failure takes a change to a working node back.
    pub rolls_back: fn(&NodeSpec) -> bool,
    pub plan: fn(&NodeSpec, &Observed) -> Result<Plan>,
}

const fn row(stage: Stage, phases: &'static [Phase], plan: fn(&NodeSpec, &Observed) -> Result<Plan>) -> Row {
    Row { phases, stage, is_reported: true, rolls_back: |_| false, plan }
}

impl Row {
    const fn unreported(self) -> Self {
        Self { is_reported: false, ..self }
    }

    const fn rolling_back(self) -> Self {
        Self { rolls_back: |_| true, ..self }
    }

    /// A new release that has served is not taken back for a fault of one machine.
    const fn rolling_back_unless_upgraded(self) -> Self {
        Self { rolls_back: |spec| spec.upgrade().is_none(), ..self }
    }
}

pub static LIST: &[Row] = {
    use Stage::{Check, Cluster, Files, Node};
    &[
        row(
            Files,
            &[Certificates, Kubeconfigs, Record, UploadConfig, Tokens, Addons],
            record::check_against_earlier_try,
        )
        .unreported(),
        row(Files, &[Preflight, Record, Kubelet], sequences::validate).unreported(),
        row(Check, &[Preflight], discovery::node::check_name),
        row(Check, &[Preflight], preflight::check),
        row(Check, &[Preflight, Change], preflight::check_settings).unreported(),
        row(Check, &[CheckEtcd], etcd::check),
        // This may take long, and a token for one use has to outlast it.
        row(Node, &[Install], preflight::install),
        row(Node, &[Kubelet], discovery::identity::claim).unreported(),
        row(Node, &[Kubelet], discovery::enrol::take_name).unreported(),
        row(Node, &[Preflight], sequences::pull_images).unreported(),
        row(Node, &[Kubelet], discovery::enrol::request),
        row(Node, &[Change], discovery::protections::encryption::check_keys).unreported(),
        // From here on the node changes.
        row(Node, &[Change], record::claim),
        row(Node, &[Change, Renewal, Rotation, Kubelet], started::note).unreported(),
        row(Node, &[Change], record::roll_files_back),
        row(Node, &[Record], selfhost::first_start::abandon),
        row(Node, &[Record], record::begin),
        row(Node, &[Record, Change], backups::mark_folder).unreported(),
        row(Node, &[Change], etcd::snapshot),
        row(Node, &[Kubelet, Agent], sequences::prepare_working_machine).unreported(),
        row(Node, &[Agent], sequences::adopt),
        row(Files, &[SharedKeys], certs::given),
        row(Files, &[Certificates], certs::pki),
        row(Files, &[Kubeconfigs], certs::kubeconfigs),
        row(Node, &[Kubelet], discovery::enrol::credentials).unreported(),
        row(Node, &[Kubelet], discovery::identity::key::catch_up).unreported(),
        row(Node, &[Rotation], discovery::rotation::exchange::receive),
        row(Node, &[Rotation], selfhost::rotation::signer),
        row(Node, &[Rotation], certs::rotation::trust),
        row(Node, &[Rotation], certs::rotation::keys),
        row(Node, &[Rotation], manifests::rotation::note),
        row(Node, &[Rotation], certs::rotation::leaves),
        row(Node, &[Rotation], discovery::rotation::worker::node_key),
        row(Node, &[Rotation], discovery::rotation::worker::kubelet),
        row(Node, &[Rotation], discovery::rotation::worker::serving),
        row(Node, &[Kubelet, Rotation], discovery::identity::key::give_to_kubelet).unreported(),
        row(Node, &[Renewal], certs::renew),
        row(Node, &[Certificates], certs::follow).rolling_back(),
        row(Node, &[Change], certs::await_names).unreported(),
        row(Node, &[Change], discovery::servers::follow).unreported().rolling_back(),
        row(Node, &[Address], address::without_api),
        row(Files, &[Etcd, Manifests, Kubelet], sequences::extra_files).unreported().rolling_back(),
        row(Files, &[Manifests, Kubelet, Change], manifests::extra_files::secrets_key).unreported().rolling_back(),
        // A control plane that runs is moved, and one that does not is started.
        row(Node, &[Change], manifests::kubelet::repair).rolling_back(),
        row(Node, &[Change, Tokens], sequences::upgrade_rights).unreported(),
        row(Node, &[Change], address::begin).unreported().rolling_back(),
        row(Node, &[Change], etcd::change).rolling_back(),
        row(Node, &[Change], discovery::protections::encryption::await_standbys).unreported().rolling_back(),
        row(Node, &[Change], selfhost::prepare_change).rolling_back(),
        row(Node, &[Change], selfhost::change).rolling_back(),
        row(Node, &[Change, Renewal], selfhost::restart),
        row(Node, &[Rotation], etcd::restart),
        row(Node, &[Rotation], selfhost::rotation::restart),
        row(Node, &[Rotation], manifests::rotation::restart),
        row(Node, &[Etcd], certs::rotation::recall).unreported(),
        row(Node, &[Etcd], etcd::start),
        row(Node, &[Manifests], sequences::control_plane),
        row(Node, &[Kubelet], sequences::prepare_new_machine).unreported(),
        row(Node, &[Kubelet], manifests::kubelet::plan).rolling_back_unless_upgraded(),
        row(Node, &[Swap], swap::kubelet),
        row(Node, &[Agent], sequences::start_agent).unreported(),
        row(Node, &[Etcd], etcd::promote),
        row(Node, &[Etcd], etcd::restore),
        // A node that joins or is restored has its etcd only now.
        row(Node, &[Manifests], sequences::control_plane),
        row(Node, &[Etcd], etcd::announce_restore),
        row(Node, &[Agent], |spec, _| Ok(selfhost::agent::enable(spec).into())).unreported(),
        row(Cluster, &[WaitForControlPlane], selfhost::first_start::standbys),
        row(Cluster, &[WaitForControlPlane], manifests::ready),
        row(Node, &[KubeletRotation], manifests::kubelet::rotation),
        row(Cluster, &[Registration], sequences::registration),
        // The API answers.
        row(Cluster, &[AdminRights], discovery::access::administrators),
        row(Cluster, &[Tokens, Change], discovery::identity::publish).unreported(),
        row(Cluster, &[Agent], sequences::agent_rights).unreported(),
        row(Cluster, &[Addons], addons::change).unreported().rolling_back(),
        row(Cluster, &[Change], etcd::membership::retire).unreported(),
        row(Cluster, &[Directory], sequences::forget_former_nodes),
        row(Cluster, &[Directory], address::restore_endpoint).unreported(),
        row(Cluster, &[Directory], discovery::rotation::published::restore),
        row(Cluster, &[UploadConfig], discovery::configuration::upload),
        row(Cluster, &[UploadKeys], discovery::shared_keys::upload),
        row(Cluster, &[Mark], discovery::node::mark),
        row(Cluster, &[Mark], discovery::node::follow),
        row(Cluster, &[Mark], discovery::roster::follow),
        row(Cluster, &[Tokens, Change], discovery::identity::record_nodes).unreported(),
        // A change is whole by now, and a failure of what follows must not leave it open.
        row(Cluster, &[Commit], record::commit_change),
        row(Cluster, &[Kubelet], record::caught_up).unreported(),
        row(Cluster, &[Agent], sequences::restart_agent).unreported(),
        row(Cluster, &[Agent], discovery::identity::restrict_tokens).unreported(),
        row(Cluster, &[UploadConfig], sequences::encrypt_secrets).unreported(),
        row(Cluster, &[Tokens], discovery::tokens::first),
        row(Cluster, &[Tokens, Directory], sequences::publish),
        row(Cluster, &[Addons], addons::create),
        row(Cluster, &[Assets], addons::assets::create),
        row(Cluster, &[RequiredPods], addons::assets::required_pods),
        // A new cluster works by now, whatever becomes of the pivot.
        row(
            Cluster,
            &[Commit],
            |spec, seen| if spec.is_new() { record::commit(spec, seen) } else { Ok(Plan::default()) },
        ),
        row(Cluster, &[Pivot], selfhost::pivot),
        row(Cluster, &[Recover], selfhost::recover),
        row(Cluster, &[DiscoveryService], discovery::service::deploy),
        row(Cluster, &[Directory], sequences::follow_control_plane),
        row(Cluster, &[Agent, Address], address::announce).unreported(),
        row(Cluster, &[Agent], manifests::kubelet::serving_certificate).unreported(),
        row(Cluster, &[Commit], record::commit),
        row(Cluster, &[Addons], addons::upgrade),
        row(Cluster, &[Change, Renewal], started::note).unreported(),
    ]
};
