//! What each step of `init` does.

mod head_start;
mod refusals;
mod result;
mod retry;
mod start;

use std::cell::RefCell;

use kadm_certs::ServingKey;
use kadm_cluster::Api;
use kadm_components::{certificates::Ca, images};
use kadm_config::{
    CertificateKey, Master, Token,
    documents::{BootstrapToken, InitConfiguration},
    kubeconfig::Source,
    layout, yaml,
};
use kadm_discovery::{access, cluster_info, directory, node, service, shared_keys, stored, tokens};
use kadm_engine::{
    Plan, Result, Run, connect,
    keystore::StoredCa,
    record::{MasterRecord, Record, Role},
};
use kadm_host::now;
use kadm_manifests::{
    kubelet,
    supplies::{self, Holder},
};
use kadm_preflight::Candidate;
use tokio::sync::OnceCell;

use self::start::Start;
use super::record_of;
use crate::{
    commands::assets::Assets,
    phases::{Step, Work},
    session::Session,
};

pub struct Init<'a> {
    session: &'a Session,
    record: MasterRecord,
    assets: Assets,
    steps: &'a [Step],
    stored: Option<&'a Record>,
    /// Whether this run takes charge of the node, and so keeps a record of it.
    converges: bool,
    certificate_key: Option<CertificateKey>,
    uploaded_key: RefCell<Option<CertificateKey>>,
    made_token: RefCell<Option<Token>>,
    api: OnceCell<Api>,
    stock: kadm_pki::KeyStock,
    start: Start,
    has_head_start: bool,
    serving_key: ServingKey,
    /// While this lives, the agent's door keeps clients waiting.
    queue: RefCell<Option<kadm_engine::agent::Hold>>,
}

fn has(steps: &[Step], leaf: &str) -> bool {
    steps.iter().any(|step| step.leaf() == Some(leaf))
}

impl<'a> Init<'a> {
    pub fn new(
        session: &'a Session,
        record: MasterRecord,
        assets: Assets,
        steps: &'a [Step],
        init: &InitConfiguration,
        stored: Option<&'a Record>,
        converges: bool,
    ) -> Result<Self> {
        let certificate_key = init.certificate_key.clone();
        let stock = kadm_pki::KeyStock::new(record.master.cluster.key_algorithm());
        let mut init = Self {
            stock,
            session,
            record,
            assets,
            steps,
            stored,
            converges,
            certificate_key,
            uploaded_key: RefCell::default(),
            made_token: RefCell::default(),
            api: OnceCell::new(),
            start: Start::Unaided,
            has_head_start: false,
            serving_key: ServingKey::default(),
            queue: RefCell::default(),
        };
        init.start = init.choose_start()?;
        init.has_head_start = init.allows_a_head_start()?;
        init.serving_key = ServingKey::begin(&session.run.files, init.start != Start::Unaided);
        Ok(init)
    }

    fn parts(&self) -> (&Run, &Master) {
        (&self.session.run, &self.record.master)
    }

    fn is_selected(&self, path: &str) -> bool {
        self.steps.iter().any(|step| step.path == path || step.group() == path)
    }

    fn was_finished(&self) -> bool {
        self.stored.is_some_and(|record| record.finished)
    }

    fn supplies(&self) -> Result<Plan> {
        let (run, master) = self.parts();
        let holder = if self.was_finished() || self.record.joined { Holder::Master } else { Holder::Beginner };
        supplies::plan(&run.files, &master.cluster, &master.node, holder)
    }

    /// Whether a step has anything to do with this cluster.
    pub fn applies(&self, step: &Step) -> bool {
        let cluster = &self.record.master.cluster;
        match step.work {
            Work::Agent => cluster.kadm.agent,
            Work::Pivot => cluster.kadm.self_host,
            Work::DiscoveryService => cluster.kadm.discovery_service,
            Work::Assets | Work::RequiredPods => self.assets.is_given(),
            _ => true,
        }
    }

    async fn api(&self) -> Result<&Api> {
        let (run, master) = self.parts();
        let connect = async || match self.session.args.text("kubeconfig").filter(|path| *path != layout::ADMIN_CONF) {
            Some(path) => {
                connect::or_absent(
                    run,
                    connect::from_file(&run.files, path).map(|api| api.with_patience(master.node.timeouts.api_call.0)),
                )
                .await
            }
            None => match self.as_admin_conf_says().await {
                Some(api) => Ok(api),
                None => access::administrator(run, master).await,
            },
        };
        self.api.get_or_try_init(connect).await
    }

    /// On a master that nothing describes, only `admin.conf` knows where the API is.
    async fn as_admin_conf_says(&self) -> Option<Api> {
        if self.converges || self.stored.is_some() || self.session.args.text("config").is_some() {
            return None;
        }
        let (run, master) = self.parts();
        let api = connect::from_file(&run.files, layout::ADMIN_CONF).ok()?;
        api.bytes("/api/v1/namespaces/kube-system").await.ok()?;
        Some(api.with_patience(master.node.timeouts.api_call.0))
    }

    async fn save(&self, finished: bool) -> Result<()> {
        let run = &self.session.run;
        // A finished node's record stands, and the pivot keeps it up to date by itself.
        if self.converges && run.files.is_live() && !Record::load(&run.files)?.is_some_and(|record| record.finished) {
            run.replacing().apply(record_of(&self.record, finished).plan()).await?;
        }
        Ok(())
    }

    pub async fn finish(&self) -> Result<()> {
        let (run, master) = self.parts();
        // An earlier try may have begun in another way than this one.
        let may_have_had_agent = master.cluster.kadm.agent || self.is_retry();
        if let Some(api) = self.api.get().filter(|_| !self.was_finished() && may_have_had_agent) {
            kadm_manifests::deferred::release(run).await?;
            kadm_selfhost::founder::correct_service(run, api, master).await?;
        }
        self.save(true).await
    }

    /// Does the work of some neighbouring steps of one kind.
    pub async fn perform(&self, steps: &[Step]) -> Result<()> {
        if steps[0].work == Work::Certificates && self.has_head_start {
            return self.give_a_head_start(steps).await;
        }
        self.carry_out(steps).await
    }

    async fn carry_out(&self, steps: &[Step]) -> Result<()> {
        let (run, master) = self.parts();
        let files = &run.files;
        match steps[0].work {
            Work::Preflight => self.preflight().await,
            Work::Certificates => {
                run.apply(self.assets.credentials()?).await?;
                run.replacing()
                    .apply(kadm_certs::pki(files, master, &|name| has(steps, name), &self.stock, now())?)
                    .await
                    .map(drop)
            }
            Work::Kubeconfigs => {
                // Only an unfinished `init` knows better than a file that is there. A kubelet that has run keeps its own.
                let keep = run.keep_existing || !self.converges;
                let has_run = connect::kubeconfig(files, layout::KUBELET_CONF)
                    .is_ok_and(|config| matches!(config.key, Some(Source::File(key)) if files.exists(&key)));
                let is_own = |name: &str| {
                    name == "kubelet"
                        && has_run
                        && !self.converges
                        && self.session.args.text("kubeconfig-dir").is_none()
                };
                let wanted = |name: &str| has(steps, name) && !is_own(name);
                let folder = self.session.args.text("kubeconfig-dir").unwrap_or(layout::KUBERNETES_DIR);
                let plan = kadm_certs::kubeconfigs(files, master, &wanted, folder, keep, &self.stock, now())?;
                run.replacing().apply(plan).await.map(drop)
            }
            Work::Manifests => self.manifests(steps).await,
            Work::StartKubelet => self.start_kubelet().await,
            Work::WaitForControlPlane => self.wait_for_control_plane().await,
            Work::RotateKubeletCertificate => {
                match run.replacing().apply(kubelet::rotation(files, &master.cluster, &master.node)?).await? {
                    true => kubelet::start(run, true).await,
                    false => Ok(()),
                }
            }
            Work::UploadConfig => self.upload_config(steps).await,
            Work::UploadKeys => self.upload_keys().await,
            Work::Mark => node::mark(run, self.api().await?, master).await,
            Work::Tokens => self.tokens().await,
            Work::Addons => self.addons(steps).await,
            Work::Assets => self.assets.create(run, self.api().await?, master).await,
            Work::RequiredPods => self.assets.wait(run, self.api().await?, master).await,
            Work::Agent => {
                self.finish().await?;
                match self.start {
                    Start::Unaided => kadm_agent::install::on_master(run, self.api().await?, master, now()).await,
                    _ => kadm_agent::install::grant_rights(run, self.api().await?, master).await,
                }
            }
            Work::Pivot => {
                kadm_selfhost::pivot(run, self.api().await?, &self.record, self.assets.edited_workloads()).await
            }
            Work::DiscoveryService => service::deploy(run, self.api().await?, master).await,
            _ => Ok(()),
        }
    }

    async fn preflight(&self) -> Result<()> {
        let (run, master) = self.parts();
        let (cluster, node) = (&master.cluster, &master.node);
        if !run.files.exists(cluster.pki("ca.crt")) {
            // Each of these steps makes one key, and a head start makes the agent's too.
            let steps = self.steps.iter().filter(|step| matches!(step.work, Work::Certificates | Work::Kubeconfigs));
            self.stock.reserve(steps.count() + usize::from(self.has_head_start));
        }
        if let Some(located) = self.session.located.as_ref().filter(|_| !self.was_finished()) {
            let ignored = &node.registration.ignore_preflight_errors;
            if !kadm_preflight::is_ignored(ignored, "Inventory") {
                located.check_none_is_up().await?;
            }
            located.check_ports(self.session, None, ignored).await?;
        }
        // An inventory may bring files that the checks look for.
        let mut prepared = run.clone();
        prepared.files = run.files.scratch();
        self.supplies()?.pretend(&prepared.files);
        kadm_preflight::check(
            &prepared,
            &Candidate { cluster, node, master: Some(master), proxy_port: None, stored: self.stored },
        )
        .await?;
        let is_made = |step: &str| self.is_selected(step) || !self.is_selected("kubelet-start");
        let mut addons =
            if is_made("addon/kube-proxy") { kadm_addons::kube_proxy::objects(master)? } else { Vec::new() };
        addons.extend(if is_made("addon/coredns") { kadm_addons::coredns::objects(master)? } else { Vec::new() });
        let pods = kadm_manifests::pods(master, &master.components(), &Default::default())?;
        let own = pods.iter().map(|pod| pod.image().to_owned());
        let wanted = own.chain(kadm_addons::images(&addons)).chain([images::pause(cluster)]).collect();
        if self.was_finished() { Ok(()) } else { kadm_preflight::pull_images(run, node, wanted).await }
    }

    async fn upload_config(&self, steps: &[Step]) -> Result<()> {
        let ((run, master), api) = (self.parts(), self.api().await?);
        self.check_service_range(api).await?;
        let cluster = has(steps, "kubeadm").then(|| stored::cluster_objects(&master.cluster));
        let kubelet = has(steps, "kubelet").then(|| stored::kubelet_objects(&master.cluster));
        run.apply_to(api, Plan::objects(cluster.into_iter().chain(kubelet).flatten())).await?;
        if has(steps, "kubeadm") && !master.node.supplies.logins.is_empty() {
            run.apply_to(api, kadm_discovery::registries::upload(&master.node.supplies.logins)).await?;
        }
        if has(steps, "kubelet") { node::annotate(run, api, &master.cluster, &master.node).await } else { Ok(()) }
    }

    async fn upload_keys(&self) -> Result<()> {
        let (run, master) = self.parts();
        if !self.session.args.is_on("upload-certs") {
            if !self.converges && self.steps.len() == 1 {
                run.note("nothing was uploaded, since --upload-certs was not given");
            }
            return Ok(());
        }
        let key = self.certificate_key.clone().map_or_else(shared_keys::generate_key, Ok)?;
        shared_keys::upload(run, self.api().await?, &master.cluster, &key, now()).await?;
        self.uploaded_key.replace(Some(key));
        Ok(())
    }

    async fn tokens(&self) -> Result<()> {
        let ((run, master), api) = (self.parts(), self.api().await?);
        // On a finished node, a token that has expired or was deleted stays gone.
        let has_made_them = run.keep_existing && cluster_info::exists(api).await?;
        let is_new = |token: &Token| !self.record.token_ids.contains(token.id());
        let wanted =
            self.record.tokens.iter().filter(|wanted| !has_made_them || wanted.token.as_ref().is_some_and(is_new));
        let issued = wanted.map(|wanted| tokens::Issued::new(wanted, now())).collect::<Result<Vec<_>>>()?;
        let secrets = issued.iter().map(tokens::Issued::secret);
        let ca = StoredCa::require(&run.files, &master.cluster, Ca::Kubernetes)?.bundle;
        let published = cluster_info::objects(&ca, &master.cluster_endpoint());
        run.apply_to(api, Plan::objects(secrets.chain(access::bootstrap_rules(&master.cluster)).chain(published)))
            .await?;
        if let Some(mut record) = self.stored.filter(|record| record.finished && !issued.is_empty()).cloned()
            && let Role::Master(own) = &mut record.role
        {
            own.tokens = issued
                .iter()
                .map(|it| BootstrapToken { token: Some(it.token.clone()), ..Default::default() })
                .collect();
            run.replacing().apply(record.plan()).await?;
        }
        self.made_token.replace(issued.into_iter().next().map(|it| it.token));
        if master.cluster.kadm.agent {
            directory::publish(run, api, master).await?;
        }
        cluster_info::follow_tokens(run, api, now()).await
    }

    async fn addons(&self, steps: &[Step]) -> Result<()> {
        let (run, master) = self.parts();
        let master = &mut master.clone();
        if !self.converges {
            // People disable an addon so that they can print or create it themselves, by naming its step.
            (master.cluster.config.dns.disabled, master.cluster.config.proxy.disabled) = (None, None);
        }
        // kube-proxy goes first, because nothing else works without it.
        let mut objects = if has(steps, "kube-proxy") { kadm_addons::kube_proxy::objects(master)? } else { Vec::new() };
        if self.start == Start::Standbys && !objects.is_empty() && !run.dry_run {
            self.let_kube_proxy_go_first(std::mem::take(&mut objects)).await?;
        }
        if has(steps, "coredns") {
            objects.extend(kadm_addons::coredns::objects(master)?);
        }
        if self.session.args.is_on("print-manifest") {
            self.session.console.print(&format!("---\n{}", yaml::write_all(&objects)));
            return Ok(());
        }
        let api = self.api().await?;
        if !self.converges {
            kadm_addons::coredns::keep_edits(api, &mut objects).await?;
        }
        run.apply_to(api, Plan::objects(objects)).await.map(drop)
    }
}
