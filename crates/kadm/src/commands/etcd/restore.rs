//! `etcd restore`: this machine becomes the only master of the cluster that a snapshot holds.

use std::collections::BTreeSet;

use kadm_cluster::nodes;
use kadm_components::{Pod, certificates::Ca, images, merge::merge};
use kadm_config::{Component, DnsName, Documents, Kind, Logins, Master, Runs, layout};
use kadm_engine::{
    Error, Plan, Probe, Progress, Result, Run,
    cause::Lookout,
    connect,
    keystore::{self, StoredCa},
    manifest,
    masters::MasterList,
    quorum::Quorum,
    record::{MasterRecord, Record},
};
use kadm_host::{cri::Origin, facts, now};
use kadm_lifecycle::{
    adopt,
    backup::{Backup, Kit, fence, members, restore},
};
use kadm_manifests::{kubelet, rootless};
use kadm_preflight::Candidate;
use kadm_selfhost::newcomer;
use serde_json::{Value, json};

use super::PIPE;
use crate::{
    commands::{init::record_of, join, node, show, this},
    session::Session,
    settings,
};

/// The master that is to run on the restored data.
struct Heir {
    record: MasterRecord,
    /// Each component as a static pod.
    specs: Vec<Pod>,
    /// What a new machine needs before its kubelet can start.
    files: Option<Plan>,
    /// The revision that the old etcd has reached, if it says.
    reached: u64,
}

pub async fn run(session: &mut Session) -> Result<()> {
    let given = session.args.required("file")?.to_owned();
    let (path, named) = (if given == PIPE { "standard input" } else { &given }, session.args.list("lost"));
    if given == PIPE && !session.args.is_on("force") && !session.run.dry_run {
        return Err(Error::input("the snapshot takes standard input, so nothing can be asked").remedy("give --force"));
    }
    let documents = settings::load(session, &settings::input(session, &[Kind::Init])?, &[Kind::Init])?;
    session.lock()?;
    let (run, files) = (&session.run, &session.run.files);
    let stored = Record::load(files)?;
    let file = if given == PIPE { files.spool(std::io::stdin()) } else { files.open(path) }?;
    let is_new = stored.as_ref().map_or_else(|| adopt::check_is_master(files).is_err(), |it| !it.finished);
    let (backup, heir) = if is_new {
        let backup = Backup::read(path, file, None)?;
        let kit = backup.kit.as_ref().ok_or_else(|| {
            Error::input(format!("this machine is no master, and {path} holds neither keys nor a configuration"))
                .remedy("use a backup from `kadm etcd snapshot --with-keys`")
        })?;
        let heir = session.phase("preflight", on_new_machine(run, &documents, kit, stored.as_ref(), &named)).await?;
        (backup, heir)
    } else {
        if settings::is_given(&session.args) {
            return Err(Error::input("this machine is a master already, and keeps its name and address"));
        }
        let record = match stored.as_ref().and_then(Record::member) {
            Some(record) => record,
            None => this::recorded_or_on_disk(session).await?,
        };
        let ca = StoredCa::require(files, &record.master.cluster, Ca::Kubernetes)?.bundle.first().pem();
        let backup = Backup::read(path, file, Some(&ca))?;
        match backup.holds_ca {
            Some(true) => {}
            Some(false) => {
                return Err(Error::input(format!("{path} is another cluster's: it does not hold this cluster's CA")));
            }
            None if backup.kit.as_ref().is_some_and(|kit| !kit.has_ca(&ca)) => {
                return Err(Error::input(format!("{path} is another cluster's: it has other keys")));
            }
            None => run.warn("ConfigMaps are encrypted in this snapshot, so kadm cannot tell whose it is"),
        }
        (backup, in_place(run, record, &named).await?)
    };
    let part = if heir.record.master.runs == Runs::Etcd { "etcd member" } else { "master" };
    let question =
        format!("The cluster goes back to the moment of {path}, with this machine as its only {part}. Go on?");
    show::confirm(session, session.args.is_on("force"), "force", &question)?;

    let kept = session.phase("restore", put_back(run, &backup, &heir)).await?;
    session.phase("control-plane", come_back(run, &heir)).await?;
    let old = kept.as_ref().map(|kept| format!(" The data from before is in {kept}.")).unwrap_or_default();
    session.conclude(
        &format!("The cluster is restored, with this machine as its only {part}.{old}\n"),
        json!({"keptData": kept}),
    );
    Ok(())
}

fn check_is_local(master: &Master) -> Result<()> {
    let external =
        || Error::input("this cluster's etcd is not on its masters").remedy("restore it there, with etcdutl");
    master.cluster.local_etcd().ok_or_else(external)?;
    let elsewhere =
        || Error::input("this cluster's etcd has nodes of its own").remedy("run the restore on one of those");
    master.own_etcd().map(drop).ok_or_else(elsewhere)
}

async fn in_place(run: &Run, mut record: MasterRecord, named: &[String]) -> Result<Heir> {
    let master = &record.master;
    check_is_local(master)?;
    let quorum = Quorum::survey(&run.files, master, &[]).await.unwrap_or(Quorum { seats: Vec::new() });
    let known = if quorum.seats.is_empty() { members::on_disk(&run.files, master) } else { members::of(&quorum) };
    let lost = members::lost(&run.files, master, known, named).await?;
    let reached =
        quorum.seats.iter().filter_map(|seat| Some(seat.answer.as_ref()?.1.header.revision)).max().unwrap_or(0);
    let spec = |component: Component| {
        let missing =
            || Error::input(format!("{} does not exist", component.manifest_path())).remedy("run `kadm recover` first");
        manifest::or_known_good(&run.files, component)?.ok_or_else(missing)
    };
    let specs = master.components().into_iter().map(spec).collect::<Result<_>>()?;
    record.lost = [record.lost, lost].concat().into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    Ok(Heir { record, specs, files: None, reached })
}

async fn on_new_machine(
    run: &Run,
    documents: &Documents,
    kit: &Kit,
    stored: Option<&Record>,
    named: &[String],
) -> Result<Heir> {
    let (old, init) = (&kit.record.master, &documents.init);
    check_is_local(old)?;
    let facts = facts::gather(init.node_registration.cri_socket.as_ref()).await;
    let mut node = documents.node(Kind::Init, &facts, old.node.patches.clone())?;
    node.registration.taints.clone_from(&old.node.registration.taints);
    let own_flags = old.node.registration.kubelet_extra_args.0.iter();
    node.registration.kubelet_extra_args.0 =
        own_flags.filter(|it| !["node-ip", "hostname-override"].contains(&it.name.as_str())).cloned().collect();
    let mut api =
        documents.api_address(Kind::Init, "localAPIEndpoint", &init.local_api_endpoint, &old.cluster.config, &facts)?;
    api.set_port(old.api.port());
    node.kubelet_environment.clone_from(&old.node.kubelet_environment);
    node.supplies.logins = Logins::parse(&kit.files().remove(layout::KUBELET_LOGINS).unwrap_or_default());
    let master = Master { cluster: old.cluster.clone(), node, api, runs: old.runs };
    if old
        .cluster
        .config
        .api_server
        .extra_args
        .get("etcd-servers")
        .is_some_and(|urls| !urls.contains(&format!("/{}:", api.ip())))
    {
        return Err(Error::input(format!(
            "this cluster's API servers have a list of etcd's members, without {}",
            api.ip()
        ))
        .remedy("give this machine the address of one of those"));
    }
    let (cluster, node, prepared) = (&master.cluster, &master.node, run.files.scratch());

    let mut shared = kit.files();
    if let Some(path) =
        shared.iter().find_map(|(path, content)| (run.files.read(path).ok()?? != *content).then_some(path))
    {
        return Err(keystore::refusal(path)("it is not the one in the backup"));
    }
    shared.retain(|path, _| !run.files.exists(path));
    let mut plan = join::plan_of(cluster, &shared);
    plan.pretend(&prepared);
    let stock = kadm_pki::KeyStock::new(master.cluster.key_algorithm());
    plan.0.extend(kadm_certs::pki(&prepared, &master, &|_| true, &stock, now())?.0);
    plan.pretend(&prepared);
    plan.0.extend(
        kadm_certs::kubeconfigs(&prepared, &master, &|_| true, layout::KUBERNETES_DIR, false, &stock, now())?.0,
    );
    plan.0.extend(kubelet::master_files(&master)?.0);

    plan.pretend(&prepared);

    let mut lost = members::lost(&prepared, &master, members::in_backup(kit), named).await?;
    // An earlier try may have got as far as to answer there itself.
    if stored.is_none() {
        members::check_endpoint(&prepared, &master).await?;
    }
    lost.extend(kit.record.lost.iter().filter(|it| !lost.contains(it) && **it != api.ip()).collect::<Vec<_>>());
    let record = MasterRecord { master: master.clone(), joined: true, lost, ..kit.record.clone() };
    plan.0.splice(..0, record_of(&record, false).plan().0);

    let (situation, accounts) = (keystore::situation(&prepared, &master), rootless::accounts(&run.files, &master)?);
    let moved = |spec: &Pod| {
        let [before, after] = [old, &master].map(|it| kadm_components::static_pod(it, spec.component(), &situation));
        let mut wanted = merge(before?.json(), spec.json(), after?.json()).wanted;
        if let Some(accounts) = &accounts {
            // The same accounts have other ids on this machine.
            accounts.confine(spec.component(), &mut wanted);
        }
        Pod::new(spec.component(), wanted).map_err(Error::input)
    };
    let specs: Vec<_> = kit.specs.iter().map(moved).collect::<Result<_>>()?;
    plan.0.extend(accounts.iter().flat_map(|accounts| rootless::plan(&master, accounts, &master.components()).0));
    let candidate = Candidate { cluster, node, master: Some(&master), proxy_port: None, stored };
    kadm_preflight::check(run, &candidate).await?;
    kadm_preflight::pull_images(
        run,
        node,
        specs.iter().map(|pod| pod.image().into()).chain([images::pause(cluster)]).collect(),
    )
    .await?;
    Ok(Heir { record, specs, files: Some(plan), reached: 0 })
}

async fn put_back(run: &Run, backup: &Backup, heir: &Heir) -> Result<Option<String>> {
    let master = &heir.record.master;
    if let Some(files) = &heir.files {
        kadm_preflight::prepare(run, &master.cluster, &master.node).await?;
        run.apply(files.clone()).await?;
        run.apply(kubelet::rotation(&run.files, &master.cluster, &master.node)?).await?;
    } else if let Some(mut record) = Record::load(&run.files)? {
        record.lost_mut().clone_from(&heir.record.lost);
        run.apply(record.plan()).await?;
    }
    kubelet::start(run, false).await?;
    let etcd = heir.specs.iter().find(|pod| pod.component() == Component::Etcd);
    let etcd = etcd.ok_or_else(|| Error::input("the backup does not describe etcd"))?;
    restore::unpack(run, master, etcd, backup, heir.reached).await?.install(run, master, now()).await
}

async fn come_back(run: &Run, Heir { record, specs, files, .. }: &Heir) -> Result<()> {
    let master = &record.master;
    let (hosted, statics): (Vec<_>, Vec<_>) =
        specs.iter().cloned().partition(|pod| record.self_hosted && pod.component() != Component::Etcd);
    let former = MasterList::load(&run.files).unwrap_or_default().masters;
    if files.is_some() {
        run.apply(kadm_manifests::plan(master, &statics)).await?;
        newcomer::inherit(run, master, &hosted).await?;
    }
    kubelet::start(run, true).await?;
    if master.cluster.kadm.agent {
        kadm_agent::install::service(run).await?;
    }
    let mut lookout = Lookout::new(&master.node, now(), Origin::Static, &statics);
    if master.runs == Runs::Etcd {
        // The masters are on other machines, and their API servers find the new data by themselves.
        let served = async || {
            lookout.check().await?;
            let quorum = Quorum::survey(&run.files, master, &[]).await;
            Ok(Progress::when(quorum.is_ok_and(|quorum| quorum.leader().is_some()), "it has no leader"))
        };
        run.wait("etcd", master.node.timeouts.control_plane.0, served).await?;
        return fence::note_restore(run, master, now()).await;
    }
    run.wait("the API", master.node.timeouts.control_plane.0, async || {
        lookout.check().await?;
        Ok(Progress::of(Probe::at(&run.files, Component::ApiServer, &master.local_endpoint().url())?.thorough().await))
    })
    .await?;
    if run.dry_run {
        return Ok(());
    }

    fence::note_restore(run, master, now()).await?;
    let api = connect::local(&run.files, master, layout::ADMIN_CONF)?;
    let listed = kadm_discovery::directory::members(&api).await?;
    let gone: Vec<_> =
        former.iter().chain(&listed).map(|it| it.ip()).filter(|address| *address != master.api.ip()).collect();
    for other in api.list::<Value>(&nodes::labelled(layout::CONTROL_PLANE_LABEL)).await? {
        let name: DnsName = other["metadata"]["name"].as_str().unwrap_or_default().parse()?;
        if name != master.node.name {
            kadm_lifecycle::membership::forget_node(run, &api, &name).await?;
        }
    }
    if !record.self_hosted {
        kadm_selfhost::leave(run, &api, &master.node.name).await?;
    }
    kadm_discovery::node::mark(run, &api, master).await?;
    join::take_place(run, &api, master, record.self_hosted.then_some(&hosted)).await?;
    node::relist(run, &api, master, &gone).await?;
    if files.is_some() {
        run.apply(record_of(record, true).plan()).await?;
    }
    Ok(())
}
