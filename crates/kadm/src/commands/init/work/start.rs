//! The control plane's first start: its manifests, the kubelet, and the agent beside them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use kadm_agent::install;
use kadm_components::Pod;
use kadm_config::Component;
use kadm_engine::{Error, Plan, Progress, Result, agent, keystore};
use kadm_host::{cri::Origin, network, now};
use kadm_manifests::{deferred, kubelet, ready, rootless};
use kadm_selfhost::founder;
use serde_json::Value;

use super::{Init, has};
use crate::phases::Step;

/// kube-proxy opens it just before it writes its first rules.
const KUBE_PROXY_HEALTH_PORT: u16 = 10256;
const KUBE_PROXY_LEAD: Duration = Duration::from_secs(3);
const ELECTED: [Component; 2] = [Component::ControllerManager, Component::Scheduler];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// As under kubeadm: the components find each other by trying again.
    Unaided,
    /// The agent's door keeps clients waiting until the static API server is ready.
    Static,
    /// The same, with standbys in the place of static pods.
    Standbys,
}

impl Init<'_> {
    /// Only a run that takes a new node all the way can count on its later steps.
    pub(super) fn choose_start(&self) -> Result<Start> {
        let (run, master) = self.parts();

        let goes_on = ["kubelet-start", "wait-control-plane", "agent"].iter().all(|step| self.is_selected(step));
        if self.was_finished() || !master.cluster.kadm.agent || !self.makes_control_plane() || !goes_on {
            return Ok(Start::Unaided);
        }
        let pivots = master.cluster.kadm.self_host && self.is_selected("pivot") && !self.assets.is_given();
        Ok(if pivots && founder::is_possible(&run.files, master)? { Start::Standbys } else { Start::Static })
    }

    fn makes_control_plane(&self) -> bool {
        let steps = ["control-plane/apiserver", "control-plane/controller-manager", "control-plane/scheduler"];
        steps.iter().all(|step| self.is_selected(step))
    }

    pub(super) async fn manifests(&self, steps: &[Step]) -> Result<()> {
        let (run, master) = self.parts();
        let master = &kadm_engine::etcd_data::with_present_image(&run.files, master);
        let is_named = |component: &Component| {
            has(steps, if *component == Component::Etcd { "local" } else { &component.name()["kube-".len()..] })
        };
        let mut components: Vec<_> = master.components().into_iter().filter(is_named).collect();
        if self.record.self_hosted {
            if !self.converges && components.iter().any(|component| *component != Component::Etcd) {
                let remedy = "edit its workloads with kubectl, or run `kadm phase selfhost --undo` first";
                return Err(Error::input("this control plane is self-hosted, and has no static pods").remedy(remedy));
            }
            components.retain(|component| *component == Component::Etcd);
        }
        let mut situation = keystore::situation(&run.files, master);
        situation.accounts = rootless::accounts(&run.files, master)?;
        let pods = self.assets.prefer_own(kadm_manifests::pods(master, &components, &situation)?);
        if self.is_retry() && run.files.is_live() && self.makes_control_plane() {
            self.abandon_earlier_try().await?;
        }
        self.save(false).await?;
        run.apply(self.supplies()?).await?;
        if let Some(accounts) = &situation.accounts {
            run.apply(rootless::plan(master, accounts, &components)).await?;
        }
        let is_standby = |pod: &Pod| self.start == Start::Standbys && pod.component() != Component::Etcd;
        let (standbys, statics): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_standby);
        let is_late = |pod: &Pod| {
            let is_elected = ELECTED.contains(&pod.component());
            self.start == Start::Static && is_elected && !run.files.exists(pod.component().manifest_path())
        };
        let (late, statics): (Vec<_>, Vec<_>) = statics.into_iter().partition(is_late);
        run.apply(deferred::plan(&late)).await?;
        run.apply(kadm_manifests::plan(master, &statics)).await?;
        if standbys.is_empty() { Ok(()) } else { founder::prepare(run, master, &standbys).await }
    }

    pub(super) async fn launch_kubelet(&self) -> Result<()> {
        let (run, master) = self.parts();
        self.save(false).await?;
        kadm_preflight::prepare(run, &master.cluster, &master.node).await?;
        run.apply(self.supplies()?).await?;
        run.apply(self.serving_key.plan(&run.files, &master.cluster, &master.node, now())?).await?;
        let mut changed = run.apply(kubelet::master_files(master)?).await?;
        if self.is_selected("kubelet-finalize") {
            changed |= run.replacing().apply(kubelet::rotation(&run.files, &master.cluster, &master.node)?).await?;
        }
        if self.is_retry() {
            kubelet::clear_failed_try(run, &master.node).await?;
        }
        kubelet::start(run, changed).await
    }

    pub(super) async fn start_kubelet(&self) -> Result<()> {
        let (run, master) = self.parts();
        if !self.has_head_start {
            self.launch_kubelet().await?;
        }
        if self.start != Start::Unaided {
            self.queue.replace(install::ahead_of_the_api(run, master, now()).await?);
        }
        Ok(())
    }

    /// etcd and the API server get the processors first. All else starts while the API server waits for its own timers.
    pub(super) async fn wait_for_control_plane(&self) -> Result<()> {
        let (run, master) = self.parts();
        let mut lookout = ready::lookout(run, &master.node).await?;
        match self.start {
            Start::Unaided => {
                lookout.expect(Origin::Static, deferred::release(run).await?);
                ready::wait(run, master, &mut lookout).await?;
            }
            Start::Static => {
                let server = ready::own_server(&run.files, master)?;
                tokio::select! {
                    answered = ready::wait_for_first_answer(run, master, &server, &mut lookout) => answered?,
                    failed = self.remind_kubelet(), if self.has_head_start => failed?,
                }
                lookout.expect(Origin::Static, deferred::release(run).await?);
                install::enable(run).await?;
                ready::wait(run, master, &mut lookout).await?;
            }
            Start::Standbys => {
                lookout.expect(Origin::Standby, founder::pods(&run.files, &[Component::ApiServer])?);
                let standby = format!("https://127.0.0.1:{}", Component::ApiServer.standby_port());
                ready::wait_for_first_answer(run, master, &standby, &mut lookout).await?;
                lookout.expect(Origin::Standby, founder::pods(&run.files, &ELECTED)?);
                // A standby that has started stays until a primary is healthy, so it needs holding only until then.
                let _hold = if run.dry_run { None } else { Some(agent::hold(&ELECTED, "the first start").await?) };
                install::enable(run).await?;
                founder::wait_until_served(run, master, &mut lookout).await?;
            }
        }
        self.queue.take();
        Ok(())
    }

    /// No Service works without kube-proxy, and CoreDNS and the three primaries would hold it up by starting beside it.
    pub(super) async fn let_kube_proxy_go_first(&self, objects: Vec<Value>) -> Result<()> {
        let ((run, master), api) = (self.parts(), self.api().await?);
        run.apply_to(api, Plan::objects(objects)).await?;
        // Its first rules are to lead to the standby, which only the agent lists as an endpoint.
        install::grant_rights(run, api, master).await?;
        founder::correct_service(run, api, master).await?;
        let health = SocketAddr::from((Ipv4Addr::LOCALHOST, KUBE_PROXY_HEALTH_PORT)).into();
        let look = async || Ok(Progress::of(network::reach(&health).await));
        // No later step needs it.
        let _ = run.wait("kube-proxy to start", KUBE_PROXY_LEAD, look).await;
        Ok(())
    }
}
