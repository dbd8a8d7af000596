//! On a new machine, etcd, the kubelet and the API server start as soon as their own keys exist.
//!
//! Their start and etcd's first election are mostly waiting, which the other keys and the agent's files fill. The files
//! that go first are planned again in their own phases, with no change. A pod that the user has written or changed
//! does not go first: it may mount a file that is still to come, and the runtime would make that a folder.

use std::time::Duration;

use kadm_agent::install;
use kadm_config::{Component, documents::KeyAlgorithm};
use kadm_engine::{Result, manifest};
use kadm_host::{cri::Runtime, now};

use super::{Init, start::Start};
use crate::phases::Step;

const FIRST: [&str; 6] =
    ["certs/ca", "certs/etcd-ca", "certs/etcd-server", "certs/etcd-peer", "kubeconfig/kubelet", "etcd/local"];
const REMINDER: Duration = Duration::from_secs(1);

impl Init<'_> {
    pub(super) async fn give_a_head_start(&self, certificates: &[Step]) -> Result<()> {
        let (run, master) = self.parts();
        self.bring_forward(&FIRST).await?;
        self.launch_kubelet().await?;
        self.carry_out(certificates).await?;
        let has_own_mounts =
            self.is_patched(Component::ApiServer) || !master.cluster.config.api_server.extra_volumes.is_empty();
        if !has_own_mounts {
            self.bring_forward(&["control-plane/apiserver"]).await?;
            if self.start == Start::Standbys {
                install::first_standby(run).await?;
            }
        }
        install::prepare(run, master, &self.stock, now()).await
    }

    async fn bring_forward(&self, paths: &[&str]) -> Result<()> {
        let steps: Vec<_> = self.steps.iter().filter(|step| paths.contains(&step.path)).copied().collect();
        for same in steps.chunk_by(|a, b| a.work == b.work) {
            self.carry_out(same).await?;
        }
        Ok(())
    }

    /// A starting kubelet lists its manifests and then watches them. The API server's may have come between the two,
    /// and would wait 20 s for the next listing. This ends only with an error.
    pub(super) async fn remind_kubelet(&self) -> Result<()> {
        let (run, master) = self.parts();
        let runtime = Runtime::at(&master.node.cri_socket);
        loop {
            tokio::time::sleep(REMINDER).await;
            // A manifest that is newer than its pod counts as edited.
            let pods = runtime.pods().await.unwrap_or_default();
            if pods.iter().any(|(_, name)| name.starts_with(Component::ApiServer.name())) {
                return std::future::pending().await;
            }
            run.files.touch(Component::ApiServer.manifest_path())?;
        }
    }

    pub(super) fn allows_a_head_start(&self) -> Result<bool> {
        let (run, master) = self.parts();
        // With preflight, whatever a later step would refuse has been refused already.
        let is_whole =
            self.start != Start::Unaided && FIRST.iter().chain(&["preflight"]).all(|it| self.is_selected(it));
        let is_new =
            self.stored.is_none() && !self.assets.is_given() && !run.files.exists(master.cluster.pki("ca.crt"));
        // Longer keys would leave the kubelet without the agent's door for so long that it backs off.
        let is_slow = matches!(master.cluster.key_algorithm(), KeyAlgorithm::Rsa3072 | KeyAlgorithm::Rsa4096);
        if run.dry_run || is_slow || !is_whole || !is_new || master.own_etcd().is_none() {
            return Ok(false);
        }
        Ok(!self.is_patched(Component::Etcd) && manifest::paths(&run.files)?.is_empty())
    }

    fn is_patched(&self, component: Component) -> bool {
        self.record.master.node.patches.last_file(component.name()).is_some()
    }
}
