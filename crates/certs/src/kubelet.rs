//! The self-signed certificate that a kubelet serves with, unless it is told of another.
//!
//! A kubelet that finds none makes two RSA keys, one after the other, before it does anything else. kadm makes the same
//! files while it waits for other things.

use std::time::Duration;

use jiff::Timestamp;
use kadm_components::kubelet;
use kadm_config::{Cluster, Node, documents::KeyAlgorithm, layout};
use kadm_engine::{Plan, Result};
use kadm_host::Files;
use kadm_pki::{Authority, KeyStock, PrivateKey, Profile, Usage};

const VALIDITY: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// With any of these a kubelet may want no such certificate, or one for another name.
const OTHER_WAYS: [&str; 5] =
    ["tls-cert-file", "tls-private-key-file", "rotate-server-certificates", "hostname-override", "config-dir"];

pub struct ServingKey(KeyStock);

impl ServingKey {
    /// Starts on the key, if this machine's kubelet is new. It is RSA whatever the cluster's keys are, as the kubelet's
    /// own would be, because `tlsCipherSuites` may allow nothing else.
    pub fn begin(files: &Files) -> Self {
        let stock = KeyStock::new(KeyAlgorithm::Rsa2048);
        stock.reserve(usize::from(is_new(files)));
        Self(stock)
    }

    /// To be applied before the kubelet's configuration is written.
    pub fn plan(&self, files: &Files, cluster: &Cluster, node: &Node, now: Timestamp) -> Result<Plan> {
        let mut plan = Plan::default();
        let [key_path, path] = ["key", "crt"].map(|end| format!("{}/kubelet.{end}", kubelet::certificate_folder(node)));
        // The key is written first, so one that is alone was left by a run that stopped.
        if !is_new(files) || files.exists(&path) || !signs_its_own(cluster, node)? {
            return Ok(plan);
        }
        let (name, second) = (&node.name, now.as_second());
        let signer = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
        let signer = Authority::self_signed(&format!("{name}-ca@{second}"), signer, now, VALIDITY)?;
        let profile = Profile {
            sans: name.to_string().parse().into_iter().collect(),
            usage: Usage::Server,
            ..Profile::client(format!("{name}@{second}"), &[])
        };
        let key = self.0.take()?;
        let chain = signer.issue(&profile, &key, now, VALIDITY)?.pem() + &signer.certificate.pem();
        plan.secret(key_path, key.pem()).certificate(path, chain);
        Ok(plan.tightened(cluster))
    }
}

/// Without its configuration a kubelet exits at once, so it cannot be writing these files itself.
fn is_new(files: &Files) -> bool {
    !files.exists(layout::KUBELET_CONFIG)
}

fn signs_its_own(cluster: &Cluster, node: &Node) -> Result<bool> {
    let config = kubelet::configuration(cluster, node)?;
    let is_named = |field: &str| config[field].as_str().is_some_and(|path| !path.is_empty());
    let has_flag = OTHER_WAYS.iter().any(|flag| node.registration.kubelet_extra_args.get(flag).is_some());
    Ok(config["serverTLSBootstrap"] != true && !is_named("tlsCertFile") && !is_named("tlsPrivateKeyFile") && !has_flag)
}

#[cfg(test)]
mod tests {
    use kadm_config::{Facts, Input, Kind, Strictness, Version, patch::Patches};
    use kadm_pki::Bundle;

    use super::*;

    const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
    const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";

    /// A machine that had the files `found`, after the plan for a node with these kubelet flags and fields.
    fn planned(found: &[&str], flags: &str, fields: &str) -> Files {
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\n\
             nodeRegistration: {{name: w1, kubeletExtraArgs: {{{flags}}}}}\n---\n\
             apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{fields}"
        );
        let documents = Input::parse("", text.as_bytes()).unwrap().load(&Kind::ALL, Strictness::Refuse).unwrap();
        let (addresses, kubelet_version) = (vec![[192, 0, 2, 1].into()], Some(Version::new(34, 3)));
        let facts = Facts { addresses, kubelet_version, ..Facts::default() };
        let master = documents.master(&facts, Patches::default()).unwrap().0;
        let files = Files::under("/nonexistent").scratch();
        found.iter().for_each(|path| files.pretend(path, Some(b"old".into())));
        ServingKey::begin(&files)
            .plan(&files, &master.cluster, &master.node, kadm_host::now())
            .unwrap()
            .pretend(&files);
        files
    }

    #[test]
    fn a_new_kubelet_gets_a_pair_for_its_name_even_after_a_run_that_left_the_key_alone() {
        for found in [&[][..], &[KEY]] {
            let files = planned(found, "", "");
            let read = |path| files.read_text(path).unwrap().unwrap();
            let chain = Bundle::parse(&read(CERTIFICATE)).unwrap();
            let leaf = chain.first();
            leaf.check_key(&PrivateKey::parse(&read(KEY)).unwrap()).unwrap();
            assert_eq!((&leaf.profile.sans, leaf.profile.usage), (&vec!["w1".parse().unwrap()], Usage::Server));
            assert_eq!(chain.iter().map(|it| it.is_ca).collect::<Vec<_>>(), [false, true]);
        }
        assert!(planned(&[], "cert-dir: /srv/pki", "").exists("/srv/pki/kubelet.crt"));
    }

    #[test]
    fn any_other_kubelet_is_left_to_itself() {
        for (found, flags, fields) in [
            (&[layout::KUBELET_CONFIG][..], "", ""),
            (&[CERTIFICATE], "", ""),
            (&[], "rotate-server-certificates: 'true'", ""),
            (&[], "hostname-override: other", ""),
            (&[], "", "serverTLSBootstrap: true"),
            (&[], "", "tlsCertFile: /srv/a.crt\ntlsPrivateKeyFile: /srv/a.key"),
        ] {
            assert!(!planned(found, flags, fields).exists(KEY), "{found:?} {flags} {fields}");
        }
    }
}
