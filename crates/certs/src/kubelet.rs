//! The self-signed certificate that a kubelet serves with, unless it is told of another.
//!
//! A kubelet that finds none makes two RSA keys, one after the other, before it does anything else. kadm makes the same
//! files while it waits for other things.

use std::time::Duration;

use jiff::Timestamp;
use kadm_components::kubelet;
use kadm_config::{Cluster, Node, documents::KeyAlgorithm, layout};
use kadm_engine::{Plan, Result, keystore::refusal};
use kadm_host::Files;
use kadm_pki::{Authority, KeyStock, PrivateKey, Profile, Usage};

const VALIDITY: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// With any of these a kubelet may want no such certificate.
const OTHER_WAYS: [&str; 3] = ["tls-cert-file", "tls-private-key-file", "rotate-server-certificates"];

#[derive(Default)]
pub struct ServingKey(Option<KeyStock>);

impl ServingKey {
    /// Starts on the key, if this run `makes_it` and the kubelet is new. It is RSA whatever the cluster's keys are, as
    /// the kubelet's own would be, because `tlsCipherSuites` may allow nothing else.
    pub fn begin(files: &Files, makes_it: bool) -> Self {
        let stock = (makes_it && is_new(files)).then(|| KeyStock::new(KeyAlgorithm::Rsa2048));
        Self(stock.inspect(|stock| stock.reserve(1)))
    }

    /// To be applied before the kubelet's configuration is written, by every `init` and `join`. One that was stopped
    /// may have left the key alone, and a kubelet does not start with half a pair.
    pub fn plan(&self, files: &Files, cluster: &Cluster, node: &Node, now: Timestamp) -> Result<Plan> {
        let mut plan = Plan::default();
        let [key_path, path] = ["key", "crt"].map(|end| format!("{}/kubelet.{end}", kubelet::certificate_folder(node)));
        if !is_new(files) || files.exists(&path) || !signs_its_own(cluster, node)? {
            return Ok(plan);
        }
        let key = match (files.read_text(&key_path)?, &self.0) {
            (Some(left), _) => PrivateKey::parse(&left).map_err(refusal(&key_path))?,
            (None, Some(stock)) => {
                let key = stock.take()?;
                plan.secret(key_path, key.pem());
                key
            }
            (None, None) => return Ok(plan),
        };
        let other_name = node.registration.kubelet_extra_args.get("hostname-override").filter(|name| !name.is_empty());
        let (name, second) = (other_name.map_or(node.name.to_string(), str::to_lowercase), now.as_second());
        let signer = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
        let signer = Authority::self_signed(&format!("{name}-ca@{second}"), signer, now, VALIDITY)?;
        let profile = Profile {
            sans: name.parse().into_iter().collect(),
            usage: Usage::Server,
            ..Profile::client(format!("{name}@{second}"), &[])
        };
        plan.certificate(path, signer.issue(&profile, &key, now, VALIDITY)?.pem() + &signer.certificate.pem());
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
    use kadm_config::{Facts, Input, Kind, Master, Strictness, Version, patch::Patches};
    use kadm_pki::Bundle;

    use super::*;

    const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
    const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";

    /// A machine that had the files `found`, after the plan for a node with these kubelet flags and fields.
    fn planned(makes_it: bool, found: &[(&str, &str)], flags: &str, fields: &str) -> Files {
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\n\
             nodeRegistration: {{name: w1, kubeletExtraArgs: {{{flags}}}}}\n---\n\
             apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{fields}"
        );
        let documents = Input::parse("", text.as_bytes()).unwrap().load(&Kind::ALL, Strictness::Refuse).unwrap();
        let (addresses, kubelet_version) = (vec![[192, 0, 2, 1].into()], Some(Version::new(34, 3)));
        let facts = Facts { addresses, kubelet_version, ..Facts::default() };
        let Master { cluster, node, .. } = documents.master(&facts, Patches::default()).unwrap().0;
        let files = Files::under("/nonexistent").scratch();
        found.iter().for_each(|(path, text)| files.pretend(path, Some(text.as_bytes().into())));
        ServingKey::begin(&files, makes_it).plan(&files, &cluster, &node, kadm_host::now()).unwrap().pretend(&files);
        files
    }

    #[track_caller]
    fn assert_pair(files: &Files, name: &str) {
        let read = |path| files.read_text(path).unwrap().unwrap();
        let chain = Bundle::parse(&read(CERTIFICATE)).unwrap();
        let leaf = chain.first();
        leaf.check_key(&PrivateKey::parse(&read(KEY)).unwrap()).unwrap();
        assert_eq!((&leaf.profile.sans, leaf.profile.usage), (&vec![name.parse().unwrap()], Usage::Server));
        assert_eq!(chain.iter().map(|it| it.is_ca).collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn a_new_kubelet_gets_a_pair_for_its_name() {
        assert_pair(&planned(true, &[], "", ""), "w1");
        assert_pair(&planned(true, &[], "hostname-override: other", ""), "other");
        assert!(planned(true, &[], "cert-dir: /srv/pki", "").exists("/srv/pki/kubelet.crt"));
    }

    #[test]
    fn any_run_completes_a_key_that_was_left_alone() {
        let left = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        for makes_it in [true, false] {
            let files = planned(makes_it, &[(KEY, left.pem())], "", "");
            assert_pair(&files, "w1");
            assert_eq!(files.read_text(KEY).unwrap().unwrap(), left.pem());
        }
    }

    #[test]
    fn any_other_kubelet_is_left_to_itself() {
        for (makes_it, found, flags, fields) in [
            (false, &[][..], "", ""),
            (true, &[(layout::KUBELET_CONFIG, "")], "", ""),
            (true, &[(CERTIFICATE, "")], "", ""),
            (true, &[], "rotate-server-certificates: 'true'", ""),
            (true, &[], "", "serverTLSBootstrap: true"),
            (true, &[], "", "tlsCertFile: /srv/a.crt\ntlsPrivateKeyFile: /srv/a.key"),
        ] {
            assert!(!planned(makes_it, found, flags, fields).exists(KEY), "{found:?} {flags} {fields}");
        }
    }
}
