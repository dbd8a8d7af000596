//! On a new machine, etcd and the kubelet start as soon as their own keys exist.
//!
//! Their start and etcd's first election are mostly waiting, which the other keys and the agent's files fill. The steps
//! that go first are run again in their own phases, and find nothing to do.

use std::time::Duration;

use kadm_agent::install;
use kadm_config::{Component, documents::KeyAlgorithm};
use kadm_engine::{Result, manifest};
use kadm_host::{cri::Runtime, now};

use super::{Init, start::Start};

const FIRST: [&str; 6] =
    ["certs/ca", "certs/etcd-ca", "certs/etcd-server", "certs/etcd-peer", "kubeconfig/kubelet", "etcd/local"];
const REMINDER: Duration = Duration::from_secs(1);

impl Init<'_> {
    pub(super) async fn give_a_head_start(&self) -> Result<()> {
        let first: Vec<_> = self.steps.iter().filter(|step| FIRST.contains(&step.path)).copied().collect();
        for same in first.chunk_by(|a, b| a.work == b.work) {
            self.carry_out(same).await?;
        }
        self.launch_kubelet().await?;
        let (run, master) = self.parts();
        install::prepare(run, master, &self.stock, now()).await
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
        // The user's own pod, or a patch, may mount a file that is still to come, and the runtime would make it a folder.
        let is_patched = master.node.patches.last_file(Component::Etcd.name()).is_some();
        Ok(!is_patched && manifest::paths(&run.files)?.is_empty())
    }
}
