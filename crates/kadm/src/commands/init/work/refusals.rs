//! What `init` refuses before it writes anything.

use kadm_components::certificates::Ca;
use kadm_config::{Component, Version};
use kadm_engine::{Error, Result, etcd_data};
use kadm_host::now;
use kadm_manifests::{kubelet, rootless};

use super::{Init, has};
use crate::phases::Work;

impl Init<'_> {
    /// Refuses, before anything is written, what a later step would refuse.
    pub fn validate(&self) -> Result<()> {
        let (run, master) = self.parts();
        let pods = kadm_manifests::pods(master, &master.components(), &Default::default())?;
        if let Some((pod, obstacle)) = pods
            .iter()
            .filter(|pod| pod.component() != Component::Etcd)
            .find_map(|pod| Some((pod, kadm_components::handover::obstacle(pod)?)))
            && master.cluster.kadm.self_host
            && self.is_selected("pivot")
        {
            return Err(Error::input(format!("{} cannot be self-hosted: {obstacle}", pod.component()))
                .remedy("or use --no-self-host"));
        }
        self.check_against_earlier_try(&pods)?;
        kubelet::master_files(master)?;
        self.supplies()?;
        rootless::accounts(&run.files, master)?;
        kadm_addons::coredns::objects(master)?;
        kadm_addons::kube_proxy::objects(master)?;
        self.assets.check_against(&run.files)?;
        self.check_record_is_current()?;
        let etcd = kadm_engine::manifest::of(&run.files, Component::Etcd).ok().flatten();
        let etcd = etcd.as_ref().or(pods.iter().find(|pod| pod.component() == Component::Etcd));
        if let Some(loss) = etcd
            .filter(|_| run.keep_existing && (self.is_selected("etcd") || self.is_selected("kubelet-start")))
            .and_then(|etcd| etcd_data::loss(&run.files, etcd))
        {
            return Err(loss);
        }
        if run.keep_existing && self.is_selected("certs") {
            let cas = Ca::ALL.into_iter().filter(|ca| ca.is_used_by(master)).map(|ca| format!("{}.crt", ca.stem()));
            if let Some(gone) =
                cas.chain(["sa.key".into()]).map(|name| master.cluster.pki(&name)).find(|path| !run.files.exists(path))
            {
                return Err(Error::input(format!(
                    "{gone} is gone, and a new one would lock this cluster's clients out"
                ))
                .remedy("restore it from a backup"));
            }
        }
        if self.is_selected("preflight") && self.assets.record().is_none() {
            let wanted: Vec<_> = self
                .steps
                .iter()
                .filter(|step| matches!(step.work, Work::Certificates | Work::Kubeconfigs))
                .copied()
                .collect();
            kadm_certs::check(&run.files, master, &|name| has(&wanted, name), now())?;
        }
        Ok(())
    }

    /// After kubeadm has upgraded a node, the recorded version would take it back.
    fn check_record_is_current(&self) -> Result<()> {
        let (run, master) = self.parts();
        let recorded = self.stored.filter(|record| record.finished).map(|record| &record.cluster().version);
        if self.converges
            || recorded != Some(&master.cluster.version)
            || !self.steps.iter().any(|step| step.work == Work::Manifests)
        {
            return Ok(());
        }
        let running = kadm_engine::manifest::of(&run.files, Component::ApiServer).ok().flatten();
        match running.and_then(|pod| Version::of_image(pod.image())) {
            Some(running) if running > master.cluster.version => Err(Error::input(format!(
                "this master runs {running}, and these manifests would take it back to {}",
                master.cluster.version
            ))
            .remedy(format!("give --config with kubernetesVersion {running}"))),
            _ => Ok(()),
        }
    }
}
