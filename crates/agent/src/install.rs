//! Sets the agent up as a systemd service, with an identity that has only the rights it uses.

use std::time::Duration;

use jiff::Timestamp;
use kadm_cluster::Api;
use kadm_components::{
    certificates::Ca,
    rbac::{grant, group, rule},
};
use kadm_config::{
    Component, Master,
    kubeconfig::{Kubeconfig, Source},
    layout::{self, AGENT_BINARY, AGENT_CONF, AGENT_UNIT},
};
use kadm_engine::{
    Plan, Progress, Result, Run, Step, agent,
    keystore::{self, StoredCa},
    masters,
};
use kadm_host::{
    Files, Mode, process,
    systemd::{self, State, Verb},
};
use kadm_pki::{KeyStock, Profile};
use serde_json::Value;

use crate::standby::Standby;

const GROUP: &str = "kadm:agents";

/// The first of the two steps before it starts brings a damaged binary back. The second runs before the kubelet does.
fn unit(program: &str) -> String {
    format!(
        "[Unit]\n\
         Description=kadm agent: keeps the Kubernetes API within reach\n\
         After=network.target\n\
         Before=kubelet.service\n\
         StartLimitIntervalSec=0\n\
         \n\
         [Service]\n\
         ExecStartPre=-/bin/sh -c '{program} version | grep -q ^kadm || install -m 755 {program}.spare {program}'\n\
         ExecStartPre=-{program} agent prepare\n\
         ExecStart={program} agent\n\
         Restart=always\n\
         RestartSec=200ms\n\
         OOMScoreAdjust=-999\n\
         LimitNOFILE=262144\n\
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    )
}

fn rights(master: &Master) -> Vec<Value> {
    let agents = [group(GROUP)];
    let mut everywhere = vec![rule("", &["nodes"], &[], &["list", "watch"])];
    if !master.cluster.kadm.node_labels.is_empty() {
        everywhere.push(rule("", &["nodes"], &[], &["get", "patch"]));
    }
    if master.cluster.kubelet.requests_serving_certificate() {
        let on = |resource, names: &[&str], verbs: &[&str]| rule("certificates.k8s.io", &[resource], names, verbs);
        everywhere.extend([
            on("certificatesigningrequests", &[], &["list", "watch"]),
            on("certificatesigningrequests/approval", &[], &["patch"]),
            on("signers", &["kubernetes.io/kubelet-serving"], &["approve"]),
        ]);
    }
    let slices =
        rule("discovery.k8s.io", &["endpointslices"], &[], &["get", "list", "watch", "create", "patch", "delete"]);
    let leases = [Component::ControllerManager.name(), Component::Scheduler.name()];
    let system = [
        rule("", &["pods"], &[], &["get", "list"]),
        rule("coordination.k8s.io", &["leases"], &leases, &["get", "patch"]),
        // RBAC cannot narrow this to the tokens, whose map and signatures the agent keeps.
        rule("", &["secrets"], &[], &["list", "watch"]),
        rule("", &["secrets"], &["clusterinfo"], &["get", "patch"]),
        rule(
            "",
            &["configmaps"],
            &[masters::CONFIG_MAP, kadm_engine::routes::CONFIG_MAP],
            &["get", "list", "watch", "patch"],
        ),
    ];
    [
        grant(Some("default"), "kadm:agent", &[slices, rule("", &["events"], &[], &["create"])], &agents),
        grant(Some("kube-system"), "kadm:agent", &system, &agents),
        grant(
            Some("kube-public"),
            "kadm:agent",
            &[rule("", &["configmaps"], &["cluster-info"], &["get", "patch"])],
            &agents,
        ),
        grant(None, "kadm:agent", &everywhere, &agents),
    ]
    .concat()
}

fn identity(run: &Run, master: &Master, stock: Option<&KeyStock>, now: Timestamp) -> Result<Plan> {
    let (files, mut plan) = (&run.files, Plan::default());
    let ca = StoredCa::require(files, &master.cluster, Ca::Kubernetes)?;
    if keystore::valid_identity(files, AGENT_CONF, &ca.bundle, now).is_some() {
        return Ok(plan);
    }
    let Some(signer) = &ca.signer else {
        run.warn(format!("with an external CA the agent uses admin.conf; to narrow that, put a kubeconfig for the group {GROUP} at {AGENT_CONF}"));
        return Ok(plan);
    };
    let profile = Profile::client(format!("kadm:agent:{}", master.node.name), &[GROUP]);
    let key = stock.unwrap_or(&KeyStock::new(master.cluster.key_algorithm())).take()?;
    let config = Kubeconfig {
        cluster_name: master.cluster.config.cluster_name.clone(),
        server: master.local_endpoint().url(),
        authority: Some(Source::Inline(ca.bundle.pem())),
        certificate: Some(Source::Inline(
            signer.issue(&profile, &key, now, master.cluster.config.certificate_validity.0)?.pem(),
        )),
        key: Some(Source::Inline(key.pem().into())),
        user_name: profile.common_name,
        ..Kubeconfig::default()
    };
    plan.secret(AGENT_CONF, config.to_yaml());
    Ok(plan)
}

pub async fn grant_rights(run: &Run, api: &Api, master: &Master) -> Result<()> {
    run.replacing().apply_to(api, Plan::objects(rights(master))).await.map(drop)
}

pub async fn on_master(run: &Run, api: &Api, master: &Master, now: Timestamp) -> Result<()> {
    run.replacing().apply(identity(run, master, None, now)?).await?;
    grant_rights(run, api, master).await?;
    service(run).await
}

/// Writes the files of a new master's agent, so that its start has nothing slow left to do.
pub async fn prepare(run: &Run, master: &Master, stock: &KeyStock, now: Timestamp) -> Result<()> {
    copy_self(run).await?;
    run.replacing().apply(identity(run, master, Some(stock), now)?).await.map(drop)
}

/// Starts a new master's API server from its known-good spec. The agent takes it up as it would an earlier agent's.
pub async fn first_standby(run: &Run) -> Result<()> {
    Standby::start(run, Component::ApiServer, 0).await.map(drop)
}

/// Starts the agent of a master that has no API server yet. While the result lives, its door keeps the kubelet and the
/// other components waiting, where a refusal would make each of them back off for seconds.
pub async fn ahead_of_the_api(run: &Run, master: &Master, now: Timestamp) -> Result<Option<agent::Hold>> {
    run.replacing().apply(identity(run, master, None, now)?).await?;
    start(run).await?;
    if run.dry_run { Ok(None) } else { agent::queue().await.map(Some) }
}

pub async fn service(run: &Run) -> Result<()> {
    start(run).await?;
    enable(run).await
}

/// This makes systemd read all its units again, so a command that is in a hurry does it once the rest is under way.
pub async fn enable(run: &Run) -> Result<()> {
    run.apply(Step::Service(Verb::Enable, AGENT_UNIT)).await.map(drop)
}

pub(crate) fn spare() -> String {
    format!("{AGENT_BINARY}.spare")
}

fn folder(files: &Files) -> &'static str {
    let [usual, other] = layout::AGENT_FOLDERS;
    if files.is_read_only(usual) { other } else { usual }
}

/// The steps that make the agent's own files whole again. A binary that runs as kadm stays, since it may be a newer one.
pub(crate) async fn repairs(run: &Run, master: Option<&Master>) -> Result<Plan> {
    let (files, mut plan) = (&run.files, Plan::default());
    let runs = async |path: &str| process::output(path, &["version"]).await.is_ok_and(|said| said.starts_with("kadm "));
    let is_moved = files.link_target(layout::AGENT_FOLDER_LINK).is_some();
    let has_unit = files.read_text(layout::AGENT_UNIT_FILE)?.is_some_and(|text| text.contains("[Install]"));
    if !(is_moved && has_unit && runs(AGENT_BINARY).await && files.size(spare()) == files.size(AGENT_BINARY)) {
        let program = if runs(AGENT_BINARY).await {
            files.read(AGENT_BINARY)?.unwrap_or_default()
        } else {
            process::own_binary()?
        };
        plan = own_files(files, program);
        plan.push(Step::UnitsReloaded);
    }
    if let Some(master) = master.filter(|it| files.exists(it.cluster.pki("ca.key"))) {
        plan.0.extend(identity(run, master, None, kadm_host::now())?.0);
    }
    Ok(plan)
}

fn own_files(files: &Files, binary: Vec<u8>) -> Plan {
    let (link, folder) = (layout::AGENT_FOLDER_LINK, folder(files));
    let program = format!("{folder}/kadm");
    let copy = |path: String| Step::File { path, content: binary.clone(), mode: Mode::Program, secret: true };
    let mut plan = Plan(vec![copy(program.clone()), copy(format!("{program}.spare"))]);
    plan.file(layout::AGENT_UNIT_FILE, unit(&program), Mode::Public);
    // kadm 0.2 kept the binary in a folder there. The link takes its place in one step.
    let beside = format!("{link}.new");
    if files.is_folder(link) && files.link_target(link).is_none() {
        plan.push(Step::Link { path: beside.clone(), target: folder.into() })
            .push(Step::Swapped(beside.clone(), link.into()));
    } else {
        plan.push(Step::Link { path: link.into(), target: folder.into() });
    }
    plan.absent(beside);
    plan
}

/// Says whether the binary or the unit has changed.
async fn copy_self(run: &Run) -> Result<bool> {
    let run = run.replacing();
    let source = process::own_path().filter(|path| !run.files.is_same(path, AGENT_BINARY));
    let changed = run.apply(own_files(&run.files, process::own_binary()?)).await?;
    if let Some(source) = source {
        run.apply(Step::Link { path: layout::AGENT_SOURCE.into(), target: source.display().to_string() }).await?;
    }
    Ok(changed)
}

/// Installs this binary as the agent, and restarts the agent only if it runs another.
pub async fn start(run: &Run) -> Result<()> {
    let (changed, run) = (copy_self(run).await?, run.replacing());
    let running = systemd::unit(AGENT_UNIT).await?;
    // An agent that has become its successor keeps its process, but makes its socket anew.
    let started = running.started.max(run.files.changed(layout::AGENT_SOCKET));
    if changed || running.state != State::Running || run.files.changed(AGENT_BINARY) > started {
        return restart(&run).await;
    }
    wait_until_up(&run).await
}

/// Stops the agent of an earlier try if it has read another record than the one that is there now.
pub async fn stop_if_outdated(run: &Run) -> Result<()> {
    let started = systemd::unit(AGENT_UNIT).await?.started;
    let is_outdated = run.files.changed(layout::NODE_RECORD) > started;
    run.apply(Plan::from_iter(is_outdated.then_some(Step::Service(Verb::Stop, AGENT_UNIT)))).await.map(drop)
}

pub async fn restart(run: &Run) -> Result<()> {
    run.apply(Step::Service(Verb::Restart, AGENT_UNIT)).await?;
    wait_until_up(run).await
}

async fn wait_until_up(run: &Run) -> Result<()> {
    run.wait("the agent", Duration::from_secs(20), async || Ok(Progress::of(agent::status().await))).await
}
