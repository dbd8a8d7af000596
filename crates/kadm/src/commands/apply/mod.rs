//! `apply`: show what differs, ask, and change only that.

mod extras;
mod refusals;
#[cfg(test)]
mod tests;
mod wanted;

use kadm_addons::{change as addons, coredns, kube_proxy};
use kadm_config::{Cluster, Logins, Master, Runs, layout, yaml};
use kadm_discovery::{node, service, stored};
use kadm_engine::{Plan, Result, Run, Step, difference, record::Record};
use kadm_host::now;
use kadm_manifests::{
    kubelet,
    supplies::{self, Holder},
};
use kadm_selfhost::change::{Move, Mover};
use serde_json::{Value, json};

use super::change::{self, Subject};
use crate::{
    commands::show::{self, section},
    session::Session,
};

const COMMAND: &str = kadm_engine::pending::APPLY;

/// Everything that is to change.
struct Change<'a> {
    subject: &'a Subject,
    new: Record,
    certificates: Plan,
    /// The files of a profile or an inventory, and the kubelet's logins.
    supplies: Plan,
    has_new_logins: bool,
    moves: Vec<Move>,
    kubelet: Plan,
    addons: Vec<Vec<addons::Move>>,
}

pub async fn run(session: &mut Session) -> Result<()> {
    session.lock()?;
    let subject = Subject::find(session).await?;
    let logins = kadm_discovery::registries::download(&subject.api).await?;
    let new = wanted::record(session, &subject, &logins).await?;
    refusals::check_objects(&subject, &new).await?;
    let (run, extras) = (&session.run, extras::Extras::survey(session, &subject, &new).await?);
    let change = Change::survey(run, &subject, new, &logins).await?;
    let extra_changes = extras.describe();
    let shown = change.describe(run)? + &extra_changes;
    session.console.show("difference", &shown);
    let changed = change.is_needed() || !extra_changes.is_empty();
    let mut others = Vec::new();
    if changed {
        show::confirm(session, session.args.is_on("yes"), "yes", "Make these changes?")?;
    }
    if changed && !run.dry_run {
        let work = async {
            let others = change.carry_out(run).await?;
            extras.carry_out(run, &subject).await.map(|()| others)
        };
        others = session.phase("apply", work).await?;
    } else if change.new.master().is_some() {
        others = subject.tell_others(run, COMMAND, |_| false).await?;
    }
    subject.report_done(run).await?;
    let text = if changed { "The change is made.\n" } else { "Nothing differs.\n" }.to_owned()
        + &show::still_needed(COMMAND, &others);
    session.conclude(&text, json!({"changed": changed, "pending": others}));
    Ok(())
}

impl<'a> Change<'a> {
    async fn survey(run: &Run, subject: &'a Subject, new: Record, logins: &Logins) -> Result<Self> {
        let (mut moves, kubelet) = (subject.moves(run, &new, false).await?, change::kubelet_files(run, &new)?);
        let (mut certificates, mut addons) = (Plan::default(), Vec::new());

        let holder = if new.master().is_some() { Holder::Master } else { Holder::Worker };
        let mut supplies = supplies::plan(&run.files, new.cluster(), new.node(), holder)?;
        let wanted = &new.node().supplies.logins;
        if let Some(file) =
            run.files.read(layout::KUBELET_LOGINS)?.filter(|file| wanted != logins || Logins::any_in(file))
        {
            // The cluster's present logins are kadm's, with or without its mark.
            supplies.0.retain(|step| !matches!(step, Step::File { path, .. } if path == layout::KUBELET_LOGINS));
            supplies.secret(layout::KUBELET_LOGINS, wanted.file_over(logins.file_over(&file).as_bytes()));
        }
        let coming: Vec<_> = supplies.changes(&run.files)?.iter().map(|it| it.path).collect();
        if let (Some(old), Some(new)) = (subject.record.member(), new.member()) {
            certificates = kadm_certs::renewal::follow(&run.files, &old.master, &new.master, now())?;

            moves.iter_mut().try_for_each(|it| it.expect_changed(run, &new.master, &coming))?;
        }
        if let (Some(old), Some(new)) = (subject.record.master(), new.master()) {
            let before = Master { cluster: subject.stored.clone(), ..old.master.clone() };
            for objects in [kube_proxy::objects, coredns::objects] {
                addons.push(addons::survey(&subject.api, &objects(&before)?, &objects(&new.master)?).await?);
            }
        }
        let supplies = if coming.is_empty() { Plan::default() } else { supplies };
        let has_new_logins = new.node().supplies.logins != *logins;
        Ok(Self { subject, new, certificates, supplies, has_new_logins, moves, kubelet, addons })
    }

    fn is_needed(&self) -> bool {
        !(self.certificates.0.is_empty() && self.kubelet.0.is_empty() && self.supplies.0.is_empty())
            || self.has_new_logins
            || self.moves.iter().any(Move::is_needed)
            || self.addons.iter().flatten().any(addons::Move::is_needed)
            || self.changes_cluster()
            || !self.own_difference().is_empty()
    }

    fn changes_cluster(&self) -> bool {
        self.new.master().is_some() && shared(&self.subject.stored) != shared(self.new.cluster())
    }

    /// Whether an inventory has changed what it gives to each node outside the stored configuration.
    fn changes_every_entry(&self) -> bool {
        let common = |node: &kadm_config::Node| {
            let mut flags = node.registration.kubelet_extra_args.0.clone();
            flags.retain(|flag| flag.name.as_str() != "node-labels");
            (flags, node.kubelet_environment.clone(), node.patches.clone())
        };
        let (old, new) = (self.subject.record.node(), self.new.node());
        !new.annotations.is_empty() && (common(old) != common(new) || !self.supplies.0.is_empty())
    }

    /// How this node's record changes.
    fn own_difference(&self) -> String {
        let own = |it: &Record| {
            let cluster =
                it.member().map(|member| json!([it.cluster().config, it.cluster().kadm, {"runs": member.master.runs}]));
            let (node, registration) = (crate::settings::node_substance(it.node()), &it.node().registration);
            let pulls = json!([registration.image_pull_policy, registration.image_pull_serial]);
            yaml::write(&json!({"node": node, "timeouts": it.node().timeouts, "imagePull": pulls, "cluster": cluster}))
        };
        difference(&own(&self.subject.record), &own(&self.new))
    }

    fn describe(&self, run: &Run) -> Result<String> {
        let mut text = match self.changes_cluster() {
            true => section(
                "The stored configuration",
                &difference(&shared(&self.subject.stored), &shared(self.new.cluster())),
                [],
            ),
            false => section("This node's configuration", &self.own_difference(), []),
        };
        let reissued =
            self.certificates.changes(&run.files)?.into_iter().map(|it| format!("{} is issued again", it.path));
        text += &section("Certificates", "", reissued);
        let written = self.supplies.changes(&run.files)?.into_iter().map(|it| format!("{} is written", it.path));
        text += &section(
            "Files",
            "",
            written.chain(self.has_new_logins.then(|| "the registries' logins are stored".into())),
        );
        text.extend(self.moves.iter().map(|it| show::describe(it, 2)));
        for it in self.kubelet.changes(&run.files)? {
            let [old, new] = [it.old.as_deref().unwrap_or_default(), it.new].map(String::from_utf8_lossy);
            // The first line of the flags' file has the flags, and the others may hold secrets.
            let shown = |text: &str| {
                if it.path == layout::KUBELET_FLAGS {
                    text.split_inclusive('\n').take(1).collect()
                } else {
                    text.to_owned()
                }
            };
            let lines = difference(&shown(&old), &shown(&new));
            text += &section(it.path, &lines, lines.is_empty().then(|| "its variables change".into()));
        }
        for it in self.addons.iter().flatten().filter(|it| it.is_needed()) {
            let edits = it.edits.iter().map(|edit| format!("edit: {edit}"));
            text += &section(&it.locator, &difference(&yaml::write(&it.live), &yaml::write(&it.wanted)), edits);
        }
        Ok(text)
    }

    /// Gives the nodes that still need the change.
    async fn carry_out(&self, run: &Run) -> Result<Vec<String>> {
        let (subject, api) = (self.subject, &self.subject.api);
        kadm_preflight::prepare(run, self.new.cluster(), self.new.node()).await?;
        subject.bring_agent(run, &self.new).await?;
        let old_supplies = self.supplies.inverse(&run.files)?;
        run.apply(self.supplies.clone()).await?;
        let Some(master) = &self.new.member().map(|record| record.master) else {
            self.restart_kubelet(run, &self.kubelet).await?;
            return self.finish(run).await.map(|()| Vec::new());
        };
        let mover = Mover { run, api, master, limit: master.node.timeouts.control_plane.0 };
        let (old_certificates, old_kubelet) =
            (self.certificates.inverse(&run.files)?, self.kubelet.inverse(&run.files)?);
        let changed = async {
            run.apply(self.certificates.clone()).await?;
            mover.carry_out(&self.moves).await?;
            let rest = async {
                self.restart_kubelet(run, &self.kubelet).await?;
                match addons::carry_out(run, api, &self.addons.concat(), mover.limit).await {
                    Err(error) => self.restart_kubelet(run, &old_kubelet).await.and(Err(error)),
                    done => done,
                }
            };
            match rest.await {
                Err(error) => Err(mover.go_back(&self.moves, error).await),
                done => done,
            }
        };
        if let Err(error) = changed.await {
            return run.apply(Plan([old_certificates.0, old_supplies.0].concat())).await.and(Err(error));
        }
        if self.new.master().is_none() {
            return self.finish(run).await.map(|()| Vec::new());
        }
        if let Some(old) =
            subject.record.master().filter(|old| old.master.own_etcd().is_some() && master.runs == Runs::ControlPlane)
        {
            kadm_lifecycle::membership::retire(run, &old.master).await?;
        }

        if let Some(old) = subject.record.master().map(|old| &old.master) {
            if old.taints() != master.taints() {
                node::mark_instead(run, api, master, &old.taints()).await?;
            }
            if old.cluster.config.certificate_validity != master.cluster.config.certificate_validity {
                super::renew::put_in_use(run, master, &["controller-manager.conf", "scheduler.conf"].map(String::from))
                    .await?;
            }
        }
        if master.cluster.kadm.discovery_service && !subject.record.cluster().kadm.discovery_service {
            service::deploy(run, api, master).await?;
        }
        // A node that is only catching up must not send the others round again.
        let concerns_all = self.has_new_logins || (self.changes_every_entry() && !subject.is_pending().await?);
        // The marks come first: once the configuration is stored, a second run would not know who lacks it.
        let others = subject
            .tell_others(run, COMMAND, |node| {
                concerns_all || concern(&subject.stored, node) != concern(&master.cluster, node)
            })
            .await?;
        if self.changes_cluster() {
            run.apply_to(api, stored::changed(api, &master.cluster).await?).await?;
        }
        if self.has_new_logins {
            run.apply_to(api, kadm_discovery::registries::upload(&master.node.supplies.logins)).await?;
        }
        self.finish(run).await.map(|()| others)
    }

    async fn finish(&self, run: &Run) -> Result<()> {
        let (Subject { api, record, .. }, new) = (self.subject, self.new.node());
        if new.registration.kubelet_extra_args != record.node().registration.kubelet_extra_args {
            node::relabel(run, api, record.node(), new).await?;
        }
        if new.annotations != record.node().annotations {
            node::annotate(run, api, self.new.cluster(), new).await?;
        }
        self.subject.remember(run, &self.new).await
    }

    /// Restarts the kubelet with other files, and with its old ones again if it does not come up.
    async fn restart_kubelet(&self, run: &Run, files: &Plan) -> Result<()> {
        let start = async |record: &Record| {
            kubelet::start(run, true).await?;
            let mut lookout = kubelet::lookout(record.node()).await?;
            kubelet::wait_until_healthy(run, record.cluster(), record.node(), &mut lookout).await?;
            // A kubelet answers on its health port a moment before it starts the parts that can still fail.
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            lookout.check().await
        };
        let back = files.inverse(&run.files)?;
        if !run.apply(files.clone()).await? {
            return Ok(());
        }
        let Err(error) = start(&self.new).await else { return Ok(()) };
        run.apply(back).await?;
        start(&self.subject.record).await.and(Err(error.details(["the kubelet has its earlier settings again"])))
    }
}

fn shared(cluster: &Cluster) -> String {
    yaml::write(
        &json!({"cluster": cluster.config, "kubelet": cluster.kubelet.0, "proxy": cluster.proxy.0, "kadm": cluster.kadm}),
    )
}

/// The part of the configuration that only `node` itself can put into effect.
fn concern(cluster: &Cluster, node: &Value) -> Value {
    let has = |label: &str| !node["metadata"]["labels"][label].is_null();
    let mut config = cluster.config.clone();
    (config.dns, config.proxy) = Default::default();
    if has(layout::SELF_HOSTED_LABEL) {
        let sans = std::mem::take(&mut config.api_server).cert_sans;
        (config.api_server.cert_sans, config.controller_manager, config.scheduler) =
            (sans, Default::default(), Default::default());
    }
    let masters = json!([config, cluster.kadm.snapshots, cluster.kadm.discovery_service, cluster.kadm.node_labels]);
    json!([
        cluster.kubelet.0,
        has(layout::CONTROL_PLANE_LABEL).then_some(masters),
        has(layout::ETCD_LABEL).then_some(&config.etcd)
    ])
}
