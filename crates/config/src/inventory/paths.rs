//! Flags that name the files in RKE's folder of keys, which kadm's machines do not have.

use super::{Reader, format::Common};
use crate::{extra_files, layout};

const FOLDER: &str = "/etc/kubernetes/ssl/";

/// RKE's files and kadm's. A name without a folder is in the PKI.
const COUNTERPARTS: [(&str, &str); 14] = [
    ("kube-ca.pem", "ca.crt"),
    ("kube-ca-key.pem", "ca.key"),
    ("kube-apiserver.pem", "apiserver.crt"),
    ("kube-apiserver-key.pem", "apiserver.key"),
    ("kube-apiserver-requestheader-ca.pem", "front-proxy-ca.crt"),
    ("kube-apiserver-requestheader-ca-key.pem", "front-proxy-ca.key"),
    ("kube-apiserver-proxy-client.pem", "front-proxy-client.crt"),
    ("kube-apiserver-proxy-client-key.pem", "front-proxy-client.key"),
    ("kube-service-account-token.pem", "sa.pub"),
    ("kube-service-account-token-key.pem", "sa.key"),
    ("kubecfg-kube-controller-manager.yaml", layout::CONTROLLER_MANAGER_CONF),
    ("kubecfg-kube-scheduler.yaml", layout::SCHEDULER_CONF),
    ("kubecfg-kube-node.yaml", layout::KUBELET_CONF),
    ("encryption.yaml", extra_files::ENCRYPTION),
];

impl Reader {
    /// The value for a flag of `service`, which stands at `key`. None leaves kadm's own in place.
    pub(super) fn own_path(&mut self, service: Common<'_>, key: &str, flag: &str, value: &str) -> Option<String> {
        let Some((_, file)) = value.split_once(FOLDER) else { return Some(value.into()) };
        let counterpart = COUNTERPARTS.iter().find(|(rkes, _)| *rkes == file).map(|(_, own)| *own);
        let is_bound = service.binds.iter().filter_map(|bind| bind.split(':').nth(1)).any(|at| value.starts_with(at));
        // RKE has one CA for everything. Here etcd and the API server's clients have certificates of their own.
        let is_kadms =
            service.path == "services.etcd" || flag.starts_with("etcd-") || flag.starts_with("kubelet-client-");
        match counterpart {
            _ if is_kadms && file.starts_with("kube-") => None,
            Some(own) if own.starts_with('/') => Some(own.into()),
            Some(own) => Some(self.shared.cluster.certificates_dir.child(own)),
            None if is_bound && !file.starts_with("kube-") => Some(value.into()),
            None => {
                self.error(
                    key,
                    format!("kadm makes no {value}; remove the flag, or name a file of your own outside {FOLDER}"),
                );
                None
            }
        }
    }
}
