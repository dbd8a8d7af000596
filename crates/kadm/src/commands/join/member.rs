//! A node's static pods and its way into etcd, be it a master or a node that runs etcd alone.

use kadm_components::Pod;
use kadm_config::{Component, Master};
use kadm_engine::{Result, Run, cause::Lookout, keystore, quorum::Quorum};
use kadm_host::{cri::Origin, now};
use kadm_lifecycle::membership::Applicant;
use kadm_manifests::{kubelet, rootless};

pub const VOTES: &str = "this machine votes in etcd now: keep it on, and run the same command again or `kadm reset`";

pub struct Member<'a> {
    pub run: &'a Run,
    pub master: &'a Master,
    /// Whether an earlier join may have left pods that have failed.
    pub is_retry: bool,
}

impl Member<'_> {
    pub async fn write_pods(&self, components: &[Component], etcd_peers: Vec<String>) -> Result<Vec<Pod>> {
        let Self { run, master, .. } = *self;
        let mut situation = keystore::situation(&run.files, master);
        (situation.accounts, situation.etcd_peers) = (rootless::accounts(&run.files, master)?, etcd_peers);
        let pods = kadm_manifests::pods(master, components, &situation)?;
        if let Some(accounts) = &situation.accounts {
            run.apply(rootless::plan(master, accounts, components)).await?;
        }
        run.apply(kadm_manifests::plan(master, &pods)).await?;
        if self.is_retry {
            kubelet::clear_failed_try(run, &master.node).await?;
            kubelet::start(run, false).await?;
        }
        Ok(pods)
    }

    /// `members` are the client URLs of some of those that it joins.
    pub async fn join_etcd(&self, members: Vec<String>) -> Result<()> {
        let Self { run, master, .. } = *self;
        let applicant = Applicant { run, master, members };
        let (peers, since) = (applicant.enrol().await?, now());
        let joined = async {
            // Restarting a member that votes would cost a cluster of two its quorum.
            let pods = match kadm_engine::manifest::of(&run.files, Component::Etcd)? {
                Some(pod) if applicant.has_data() => vec![pod],
                _ => self.write_pods(&[Component::Etcd], peers).await?,
            };
            kubelet::start(run, false).await?;
            applicant.promote(&mut Lookout::new(&master.node, since, Origin::Static, &pods)).await
        };
        let outcome = joined.await;
        if outcome.is_err()
            && let Err(error) = applicant.withdraw().await
        {
            run.warn(format!("this node may still be a learner in etcd: {}", error.0.message));
        }
        outcome
    }

    pub async fn warn_of_an_even_count(&self) {
        if self.master.own_etcd().is_some()
            && let Ok(quorum) = Quorum::survey(&self.run.files, self.master, &[]).await
            && quorum.seats.len() == 2
        {
            self.run.warn("etcd has two members now, and stops if either fails; join a third");
        }
    }
}
