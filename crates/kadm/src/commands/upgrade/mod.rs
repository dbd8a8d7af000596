//! `upgrade apply` and `upgrade node`: a snapshot, then etcd, the control plane, the kubelet's files and the add-ons.

pub mod plan;
mod removed;
mod skew;

use kadm_addons::{change as addons, coredns, kube_proxy};
use kadm_cluster::pods;
use kadm_config::{
    Component, Documents, Kind, Master, Version,
    documents::{PatchSource, UpgradeApply},
    yaml,
};
use kadm_discovery::{access, stored};
use kadm_engine::{Error, Plan, Result, Run, expiry, record::Record};
use kadm_host::now;
use kadm_lifecycle::backup::schedule::Series;
use kadm_selfhost::change::{Move, Mover};
use serde_json::{Value, json};

use super::{
    change::{self, Subject},
    renew,
};
use crate::{
    commands::show,
    phases::{self, Step, Work},
    session::Session,
    settings,
};

const FOLLOW_UP: &str = kadm_engine::pending::UPGRADE;
const SNAPSHOTS_KEPT: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// `upgrade apply`, which gives the cluster a new version.
    Cluster,
    /// `upgrade node`, which gives a node the cluster's.
    Node,
}

fn documents(session: &mut Session) -> Result<Documents> {
    settings::load(session, &settings::input(session, &[])?, &[Kind::Upgrade])
}

/// The file's section for the command, with the flags over it.
fn options(session: &Session, documents: &Documents, scope: Scope) -> Result<UpgradeApply> {
    let (args, node) = (&session.args, documents.upgrade.node.clone());
    let mut it = match scope {
        Scope::Cluster => documents.upgrade.apply.clone(),
        Scope::Node => UpgradeApply {
            certificate_renewal: node.certificate_renewal,
            dry_run: node.dry_run,
            etcd_upgrade: node.etcd_upgrade,
            ignore_preflight_errors: node.ignore_preflight_errors,
            patches: node.patches,
            skip_phases: node.skip_phases,
            image_pull_policy: node.image_pull_policy,
            image_pull_serial: node.image_pull_serial,
            ..UpgradeApply::default()
        },
    };
    it.kubernetes_version = args.text("version").map(str::parse).transpose()?.or(it.kubernetes_version);
    it.certificate_renewal = args.switch("certificate-renewal").unwrap_or(it.certificate_renewal);
    it.etcd_upgrade = args.switch("etcd-upgrade").unwrap_or(it.etcd_upgrade);
    for (flag, field) in [
        ("allow-experimental-upgrades", &mut it.allow_experimental),
        ("allow-release-candidate-upgrades", &mut it.allow_candidates),
        ("dry-run", &mut it.dry_run),
        ("force", &mut it.force),
        ("print-config", &mut it.print_config),
    ] {
        *field = args.switch(flag).or(*field);
    }
    it.ignore_preflight_errors.extend(args.list("ignore-preflight-errors"));
    it.skip_phases = Some(args.list("skip-phases")).filter(|given| !given.is_empty()).unwrap_or(it.skip_phases);
    it.patches = PatchSource { directory: args.text("patches").map(str::to_owned).or(it.patches.directory) };
    Ok(it)
}

/// This node at `version`.
fn target(session: &Session, subject: &Subject, version: Version, patches: &PatchSource) -> Result<Record> {
    let (mut cluster, mut node) = (subject.stored.clone(), subject.record.node().clone());
    cluster.set_version(version);
    if patches.directory.is_some() {
        node.patches = settings::patches(session, patches)?;
    }
    removed::from_configuration(&session.run, &mut cluster, &mut node);
    Ok(subject.with(session, cluster, node))
}

/// An upgrade does not restart etcd only to write its pod another way.
async fn moves(session: &Session, subject: &Subject, new: &Record, options: &UpgradeApply) -> Result<Vec<Move>> {
    let mut moves = subject.moves(&session.run, new, options.etcd_upgrade).await?;
    moves.iter_mut().for_each(|it| removed::from_pod(&session.run, it, &new.cluster().version));
    let is_due = |etcd: &Move| options.etcd_upgrade && !(etcd.is_cosmetic() && options.patches.directory.is_none());
    moves.retain(|it| it.component() != Component::Etcd || is_due(it));
    Ok(moves)
}

struct Upgrade<'a> {
    session: &'a Session,
    subject: Subject,
    new: Record,
    moves: Vec<Move>,
    options: UpgradeApply,
    scope: Scope,
    limit: std::time::Duration,
}

pub async fn run(session: &mut Session, scope: Scope, only: Option<Vec<Step>>) -> Result<()> {
    let documents = documents(session)?;
    let options = options(session, &documents, scope)?;
    session.run.dry_run = options.dry_run == Some(true);
    let (whole, table) =
        (only.is_none(), if scope == Scope::Cluster { phases::UPGRADE_APPLY } else { phases::UPGRADE_NODE });
    let steps = only.map_or_else(|| phases::all_but(table, &options.skip_phases), Ok)?;
    if whole && scope == Scope::Cluster && options.kubernetes_version.is_none() {
        return Err(Error::input("no version was given").remedy("`kadm upgrade plan` shows the command"));
    }
    session.lock()?;
    let (session, subject) = (&*session, Subject::find(session).await?);
    if scope == Scope::Cluster && subject.record.master().is_none() {
        return Err(
            Error::input("this machine is a worker").remedy(format!("run this on a master, and `{FOLLOW_UP}` here"))
        );
    }
    let version = options.kubernetes_version.clone().unwrap_or(subject.stored.version.clone());
    let new = target(session, &subject, version.clone(), &options.patches)?;
    if options.print_config == Some(true) {
        session.console.show("configuration", &yaml::write(&Kind::Cluster.document(&new.cluster().config)));
    }
    let moves = moves(session, &subject, &new, &options).await?;
    let limit = documents.upgrade.timeouts.upgrade_manifests.0;
    let upgrade = Upgrade { session, subject, new, moves, options, scope, limit };
    for same in steps.chunk_by(|a, b| a.work == b.work) {
        session.phase(same[0].group(), upgrade.perform(same)).await?;
    }
    let is_master = upgrade.new.master().is_some();
    let others =
        if is_master { upgrade.subject.tell_others(&session.run, FOLLOW_UP, |_| false).await? } else { Vec::new() };
    let text = format!("This node is upgraded to {version}. Now install that kubelet here, and restart it.\n");
    let text = if whole { text + &show::still_needed(FOLLOW_UP, &others) } else { String::new() };
    session.conclude(&text, json!({"version": version, "pending": others}));
    Ok(())
}

impl Upgrade<'_> {
    async fn perform(&self, steps: &[Step]) -> Result<()> {
        let (run, subject, api) = (&self.session.run, &self.subject, &self.subject.api);
        let has = |leaf: &str| steps.iter().any(|step| step.leaf() == Some(leaf));
        let member = self.new.member().map(|record| record.master);
        if steps[0].work == Work::Preflight {
            kadm_preflight::check_upgrade(run, &self.new, &self.options.ignore_preflight_errors).await?;
        }
        match (steps[0].work, self.new.master().map(|record| &record.master)) {
            (Work::Preflight, None) if member.is_some() => {
                let images = self.moves.iter().map(|it| it.wanted.image().to_owned());
                kadm_preflight::pull_images(run, self.new.node(), images.collect()).await
            }
            (Work::Manifests, None) => match &member {
                Some(master) => Mover { run, api, master, limit: self.limit }.carry_out(&self.moves).await,
                None => Ok(()),
            },
            (Work::Preflight, Some(master)) => self.preflight(master).await,
            (Work::Manifests, Some(master)) => self.control_plane(run, master).await,
            (Work::UploadConfig, Some(master)) => {
                if has("kubeadm") {
                    let is_new = subject.stored.version != master.cluster.version;
                    subject.tell_others(run, FOLLOW_UP, |_| is_new).await?;
                    run.apply_to(api, stored::changed(api, &master.cluster).await?).await?;
                }
                let kubelet = has("kubelet").then(|| stored::kubelet_objects(&master.cluster));
                run.keeping().apply_to(api, Plan::objects(kubelet.into_iter().flatten())).await.map(drop)
            }
            (Work::StartKubelet, master) => {
                kadm_preflight::prepare(run, self.new.cluster(), self.new.node()).await?;
                run.apply(change::kubelet_files(run, &self.new)?).await?;
                if master.is_none() {
                    subject.bring_agent(run, &self.new).await?;
                    subject.remember(run, &self.new).await?;
                }
                subject.report_done(run).await
            }
            (Work::Tokens, Some(master)) => {
                run.keeping().apply_to(api, Plan::objects(access::bootstrap_rules(&master.cluster))).await.map(drop)
            }
            (Work::Addons, Some(master)) => self.addons(run, master, has("kube-proxy"), has("coredns")).await,
            _ => Ok(()),
        }
    }

    async fn preflight(&self, master: &Master) -> Result<()> {
        let (run, options) = (&self.session.run, &self.options);
        skew::check(run, &self.subject, &master.cluster.version, options).await?;
        let mut node = master.node.clone();
        let pulls = &mut node.registration;
        (pulls.image_pull_policy, pulls.image_pull_serial) = (options.image_pull_policy, options.image_pull_serial);
        pulls.ignore_preflight_errors.clone_from(&options.ignore_preflight_errors);
        let own = self.moves.iter().map(|it| it.wanted.image().to_owned());
        let proxy = kube_proxy::objects(master)?;
        kadm_preflight::pull_images(run, &node, own.chain(kadm_addons::images(&proxy)).collect()).await?;
        self.session.console.show("difference", &self.moves.iter().map(|it| show::describe(it, 0)).collect::<String>());
        let agreed = self.scope == Scope::Node || options.force == Some(true) || self.session.args.is_on("yes");
        show::confirm(self.session, agreed, "yes", &format!("Upgrade to {}?", master.cluster.version))
    }

    async fn control_plane(&self, run: &Run, master: &Master) -> Result<()> {
        let subject = &self.subject;
        if let Some(old) = subject.record.master().filter(|_| master.cluster.local_etcd().is_some())
            && self.moves.iter().any(Move::is_needed)
            // A run that goes on from a killed one must not push the snapshot from before that one out.
            && (!self.moves.iter().any(Move::is_written) || Series::Upgrade.list(&run.files, &old.master.cluster, now())?.is_empty())
        {
            Series::Upgrade.extend(run, old, SNAPSHOTS_KEPT, now()).await?;
        }
        subject.bring_agent(run, &self.new).await?;
        // From this release on the API server reaches kubelets through a role, which must be there before it.
        run.keeping().apply_to(&subject.api, Plan::objects(access::bootstrap_rules(&master.cluster))).await?;
        let leaves = if self.options.certificate_renewal { expiry::expiries(&run.files, master)? } else { Vec::new() };
        let mut renewed = renew::renew(run, master, leaves, true).await?;
        Mover { run, api: &subject.api, master, limit: self.limit }.carry_out(&self.moves).await?;
        subject.remember(run, &self.new).await?;
        // An API server that was not replaced loads its new certificates by itself within minutes.
        renewed.retain(|name| name.ends_with(".conf"));
        renew::put_in_use(run, master, &renewed).await
    }

    async fn addons(&self, run: &Run, master: &Master, proxy: bool, dns: bool) -> Result<()> {
        let api = &self.subject.api;
        let servers = pods::of_control_plane(api, "component=kube-apiserver").await?;
        let is_behind = |pod: &&Value| {
            let version = pod["spec"]["containers"][0]["image"].as_str().and_then(Version::of_image);
            // The API shows a static pod's new spec only after a moment.
            version.is_some_and(|it| it != master.cluster.version)
                && pod["spec"]["nodeName"] != master.node.name.as_str()
        };
        let mut behind: Vec<_> =
            servers.iter().filter(is_behind).filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
        let masters =
            api.list::<Value>(&kadm_cluster::nodes::labelled(kadm_config::layout::CONTROL_PLANE_LABEL)).await?;
        let marked = masters.iter().filter(|node| {
            kadm_engine::pending::of(node) == Some(FOLLOW_UP)
                && !node["metadata"]["labels"][kadm_config::layout::SELF_HOSTED_LABEL].is_null()
        });
        behind.extend(
            marked
                .filter_map(|node| node["metadata"]["name"].as_str())
                .filter(|name| *name != master.node.name.as_str()),
        );
        if !behind.is_empty() {
            run.note(format!("the add-ons wait for the last master; still to be upgraded: {}", behind.join(", ")));
            return Ok(());
        }
        let objects = |master: &Master| {
            let (first, second) = (proxy.then(|| kube_proxy::objects(master)), dns.then(|| coredns::objects(master)));
            Result::Ok([first.transpose()?.unwrap_or_default(), second.transpose()?.unwrap_or_default()].concat())
        };
        if self.options.patches.directory.is_some() {
            let unpatched = Master { node: self.subject.record.node().clone(), ..master.clone() };
            addons::carry_out(
                run,
                api,
                &addons::survey(api, &objects(&unpatched)?, &objects(master)?).await?,
                self.limit,
            )
            .await?;
        }
        addons::carry_out(run, api, &addons::survey_image(api, &objects(master)?).await?, self.limit).await
    }
}
